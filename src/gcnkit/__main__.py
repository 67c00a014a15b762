"""``python -m gcnkit``."""

import sys

from gcnkit.cli import main

if __name__ == "__main__":
    sys.exit(main())
