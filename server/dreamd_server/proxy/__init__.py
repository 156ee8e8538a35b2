"""The HTTP door: an agent changes its base URL and nothing else."""
