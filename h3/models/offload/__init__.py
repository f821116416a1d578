"""Weights that rest in host memory, and come to the device as they are needed."""
