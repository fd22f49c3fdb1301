"""One file for each verb. Only this package reads a whole config."""
