"""The flags, and one thin file for each command."""
