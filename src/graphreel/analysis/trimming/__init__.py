"""Smaller traces: a part with all that it depends on, or the least that keeps a fault."""
