"""Attention kernels: Hopper's in CUDA C++, the portable ones in Triton, and their plain torch versions."""
