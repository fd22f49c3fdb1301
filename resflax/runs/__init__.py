"""What is on disk: the run folder, its checkpoints and its metrics. docs/runs.md gives the format."""
