"""The three parts of a memory, the summarisers that write its notes, and their validation."""
