"""The parts with which `core/context.py` turns a view of the log into the messages that a model gets."""
