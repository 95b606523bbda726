"""Run a trace again, on either vendor."""
