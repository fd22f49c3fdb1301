"""A problem set on backward passes. README.md says how to use it."""
