"""The studio: `python app.py` is `h3 serve`, and takes the same flags."""

import sys

from h3.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
