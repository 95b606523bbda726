"""Where two traces part. `comparing.diff_runs` gives a `divergence.Diff`."""
