"""The problems. Write your answers in these files."""
