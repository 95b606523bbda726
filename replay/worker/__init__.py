"""The process that calls a runtime, and may die of it."""
