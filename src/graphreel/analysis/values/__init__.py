"""The values after each node: where two runs part, and where NaNs and infinities begin."""
