"""The terminal UI. It shows what other parts compute."""
