"""A trained network in use: scoring, the classifier and export."""
