"""Reads other people's weights, and puts trained weights into a new network."""
