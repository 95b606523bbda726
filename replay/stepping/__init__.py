"""Replays one launch node by node: the values after each, races, and the node that faults."""
