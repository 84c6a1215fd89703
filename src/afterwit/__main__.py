"""Lets `python -m afterwit` stand for the command."""

import sys

from afterwit.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
