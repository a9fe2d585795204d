"""`make chaos`."""

import argparse
import gc
import sys
import tempfile
from pathlib import Path

from tests import models
from tests.chaos.batch import run_batch
from tests.chaos.run import run
from tests.rig.servers import find_valkey

PARTS = ("redis", "valkey", "sentinel", "batch")
FEWER_ROUNDS = {"valkey": 16, "sentinel": 12}


def main():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=")
    parser.add_argument("--only", choices=PARTS, action="append", help="by default, every part")
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=48, help="one fault in each")
    parser.add_argument("--requests", type=int, default=10_000, help="in the batch")
    parser.add_argument(
        "--stretches", type=int, default=1, help="each is audited and deleted, and has lighter jobs"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lease", type=float, default=15)
    parser.add_argument(
        "--without", choices=["lease", "atomic_take"], help="the run on Redis must then fail"
    )
    parser.add_argument("--keep", type=Path, help="a new folder for the logs and Redis's files")
    asked, has_failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as scratch:
        root = asked.keep or Path(scratch)
        model = models.smallest(root / "model")
        for part in asked.only or (PARTS[:1] if asked.without else PARTS):
            (folder := root / part).mkdir()
            if part == "valkey" and not find_valkey():
                problems, report = [], ["not run, since valkey-server is not installed"]
            elif part == "batch":
                problems, report = run_batch(folder, model, asked.requests, asked.lease)
            else:
                rounds = min(asked.rounds, FEWER_ROUNDS.get(part, asked.rounds))
                how = (
                    rounds,
                    asked.seed,
                    asked.lease,
                    asked.without,
                    part,
                    asked.stretches if part == "redis" else 1,
                )
                audit, report = run(folder, model, asked.jobs * rounds // asked.rounds, *how)
                problems = audit.problems
            print(f"\n{part}", *report, sep="\n  ", flush=True)
            has_failed |= bool(problems)
    return has_failed


if __name__ == "__main__":
    status = main()
    gc.collect()  # Each Celery result that is left until Python exits prints a traceback.
    sys.exit(status)
