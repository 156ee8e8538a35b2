"""The rules of log, tasks, segments, view and budget. No I/O, clock or threads."""
