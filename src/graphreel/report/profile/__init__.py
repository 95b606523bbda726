"""A profile in words and tables, which the command and the TUI both show."""
