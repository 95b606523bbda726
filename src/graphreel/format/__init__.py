"""The trace file: read, write, validate. `docs/format.md` describes it."""
