"""The studio and the HTTP API, over one queue of jobs. Nothing here imports torch: the ranks do the work."""
