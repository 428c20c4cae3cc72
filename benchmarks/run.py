"""The speed benchmarks. Prints a table, and exits with status 1 if a target is missed. Needs Linux."""

import argparse
import json
from importlib import import_module
from pathlib import Path

from measure import Targets, machine

QUICK = ("loss", "layer", "step", "serving", "commands")
SLOW = ("whole_run", "rehearsal", "scale", "awkward", "sizes", "reading")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"Of {', '.join(QUICK + SLOW)}; by default, all.")
    parser.add_argument("--json", type=Path, help="Also write the figures to this file.")
    args = parser.parse_args()
    if unknown := set(args.suites) - {*QUICK, *SLOW}:
        parser.error(f"unknown suite {unknown.pop()!r}")
    print(f"{machine()}; all data is simulated")
    targets = Targets()
    for targets.suite in args.suites or QUICK + SLOW:
        import_module(targets.suite).run(targets)
        if args.json:
            args.json.write_text(json.dumps({"machine": machine(), "figures": targets.rows}, indent=2))
    targets.finish()


if __name__ == "__main__":
    main()
