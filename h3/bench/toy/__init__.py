"""The demo model's world: one coloured shape that moves, may bounce, and makes a tone from its side of the picture."""
