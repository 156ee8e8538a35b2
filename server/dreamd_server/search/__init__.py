"""Ranked search of one session or of many, its index, and the recall tool. A store only keeps the index's blocks."""
