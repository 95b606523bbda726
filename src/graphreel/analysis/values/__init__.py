"""The values after each node: where two runs differ, and where NaNs and infinities begin."""
