"""Where two traces differ. `runs.diff_runs` gives a `divergence.Diff`."""
