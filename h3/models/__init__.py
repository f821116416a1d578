"""The networks: the DiT, the text encoder and the VAEs."""
