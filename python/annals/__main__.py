"""The command `annals`, as pip installs it."""

import os
import sys

from annals.command import BUNDLED


def main() -> None:
    os.execv(BUNDLED, ["annals", *sys.argv[1:]])


if __name__ == "__main__":
    main()
