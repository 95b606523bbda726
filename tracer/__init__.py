"""Record: the generator of the shim, its C runtime, and the launcher."""
