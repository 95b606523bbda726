"""What several checks work out about a run, before any of them words a finding."""
