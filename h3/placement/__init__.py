"""Fit a job into a machine's memory. The planning needs no torch; trees, pinning, streaming and allocator do."""
