"""Settings, one section a file, and the presets that fill them in."""
