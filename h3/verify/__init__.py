"""Check this runner on a user's own weights: the files, our models against diffusers', and each approximation."""
