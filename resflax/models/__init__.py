"""Thin Flax modules over `resflax.ops`."""
