"""Results as text and JSON, and in the formats of other tools. It computes no finding."""
