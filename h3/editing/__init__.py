"""Edits, extensions, stories and upscaling: each a recipe over the stages. The files that plan them need no torch."""
