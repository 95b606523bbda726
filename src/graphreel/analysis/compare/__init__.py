"""Where the values of two runs part, and why, from the fingerprints of `record --values`."""
