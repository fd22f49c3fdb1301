"""Settings, config files and the user's own code. Nothing here imports JAX."""
