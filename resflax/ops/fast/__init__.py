"""Tuned forms of the textbook ops. They compute the same values; `resflax.hardware` says where each is used."""
