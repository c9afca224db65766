"""Try to break hoplab's promises. The status is 1 if one broke, and 2 after a wrong argument."""

import argparse
import importlib
import math
import os
import signal
import sys
import time
from pathlib import Path

from soak.sandbox import Sandbox

PARTS = {
    "messages": "10^8 random messages over every API and transport",
    "faults": "200 faults at random moments",
    "studies": "1,000 studies on one Lab",
    "ranks": "32 ranks on 2 cores",
    "labs": "six Labs starting at once on a cold cache",
    "compiler": "a study beside a busy compiler",
}


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m soak",
        description=__doc__,
        epilog="parts:" + "".join(f"\n  {name:10}{summary}" for name, summary in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="part", help="all of them, if none is named")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every count (default: 1)")
    parser.add_argument("--seed", type=int, default=1, help="draws messages, faults and moments (default: 1)")
    parser.add_argument("--only", default="", help="routes and faults, such as shm,tcp,full-disk")
    given = parser.parse_args(arguments)
    given.only = [name for name in given.only.split(",") if name]
    if not 0 < given.scale < math.inf:
        parser.error(f"the scale must be a positive number, not {given.scale:g}")
    return given


def soak(given: argparse.Namespace, sandbox: Sandbox) -> int:
    # Only now: NumPy starts threads, and a process with threads cannot enter the sandbox.
    from hoplab.errors import HoplabError, unknown_name
    from soak.parts import faults, messages
    from soak.trial import BrokenPromiseError, Trial

    for kind, names, known in (
        ("part", given.parts, [*PARTS]),
        ("route or fault", given.only, [*messages.ROUTES, *faults.FAULTS]),
    ):
        if unknown := [name for name in names if name not in known]:
            print(f"soak: {unknown_name(kind, unknown[0], known)}", file=sys.stderr)
            return 2
    trial = Trial(given.seed, given.scale, sandbox, given.only)
    trial.report.machine()
    print(f"seed {given.seed}, scale {given.scale:g}")
    for name in given.parts or PARTS:
        start, cpu_s = time.monotonic(), sum(os.times()[:4])
        try:
            importlib.import_module(f"soak.parts.{name}").run(trial)
        except (BrokenPromiseError, HoplabError) as error:
            trial.fail(name, error)
        sandbox.end_processes()
        print(f"\n{name}: {time.monotonic() - start:.0f} s, {sum(os.times()[:4]) - cpu_s:.0f} s of CPU")
    trial.report.verdicts()
    print("", *(f"not checked: {each}" for each in trial.skipped), sep="\n")
    print(*(f"BROKEN: {each}" for each in trial.broken), f"Promises broken: {len(trial.broken)}", sep="\n")
    return int(bool(trial.broken))


def main(arguments: list[str]) -> int:
    given = parse(arguments)
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]  # Engines import this package too.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it tidies up then, too.
    sandbox = Sandbox()
    try:
        return soak(given, sandbox)
    except KeyboardInterrupt:
        return 130
    finally:
        sandbox.close()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
