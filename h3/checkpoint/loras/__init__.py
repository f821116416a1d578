"""LoRAs: their dialects, the published ones, and their tensors. Only adapters.py needs torch."""
