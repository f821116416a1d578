"""The video VAE's own kernels."""
