"""Compiles the real programs for a named GPU on a machine that has none, and counts what they would launch."""
