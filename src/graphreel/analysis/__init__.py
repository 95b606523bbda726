"""Pure functions of the model: checks, update explanations and diffs."""
