"""Updates of executable graphs: what changed, and what each runtime makes of it."""
