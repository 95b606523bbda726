"""A stand-in for AMD's hardware layer, on which the real HIP runtime runs without a GPU."""
