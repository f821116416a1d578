"""torchrun --nproc-per-node N scripts/batch.py JOBS --out-dir D. See docs/batch.md."""

import sys

from h3.cli import main

if __name__ == "__main__":
    main(["batch", *sys.argv[1:]])
