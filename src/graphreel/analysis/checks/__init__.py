"""The checks, a file for each family. `graphreel.analysis.checks.runner` runs them all."""
