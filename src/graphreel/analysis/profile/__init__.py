"""Where the graphs' time and memory go."""
