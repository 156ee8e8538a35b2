"""The methods of MemoryService, in groups."""
