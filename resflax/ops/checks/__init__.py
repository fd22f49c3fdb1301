"""Checks hand-derived gradients against `jax.grad`."""
