"""The parts of a memory. Each keeps the facts that are its own, and offers lines for the room."""
