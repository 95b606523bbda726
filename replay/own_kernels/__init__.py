"""The user's own kernels, in place of those that a trace names."""
