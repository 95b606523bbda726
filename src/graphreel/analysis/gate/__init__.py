"""Decides whether a trace passes: for `check`, for Python and for the pytest plugin alike."""
