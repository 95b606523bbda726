"""The journal that a process writes while it is recorded, read as a trace."""
