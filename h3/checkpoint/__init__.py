"""Checkpoints: finding, downloading and checking tensors, and moving them to the device."""
