"""The checks, a file for each family. `graphreel.analysis.report` runs them all."""
