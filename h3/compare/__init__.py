"""What an approximation costs: one request under several settings, each clip measured against the first."""
