"""Train the demo model: `python -m scripts.train_demo FOLDER`."""
