"""What a replay asks of a runtime on its own account, beside the trace's calls."""
