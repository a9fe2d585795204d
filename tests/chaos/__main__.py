"""`make chaos`."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests import models
from tests.chaos.run import run

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make chaos ARGS=")
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=49, help="one fault in each")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lease", type=float, default=15)
    parser.add_argument(
        "--without", choices=["lease", "atomic_take"], help="the run must then fail"
    )
    parser.add_argument("--keep", type=Path, help="a new folder for the logs and Redis's files")
    settings = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        folder = settings.pop("keep") or Path(scratch)
        audit, report = run(folder, models.smallest(folder / "model"), **settings)
    print(*report, sep="\n")
    sys.exit(bool(audit.problems))
