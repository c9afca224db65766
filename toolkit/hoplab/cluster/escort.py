"""What ssh runs on a host: it starts that host's engines, and ends them when one ends or the session does."""

import json
import os
import select
import signal
import subprocess
import sys

from hoplab.cluster.identity import INDEX

LOOK_MS = 200  # At the engines. The session's end is seen at once.


def escort(indices: list[int], arguments: list[str], environment: dict[str, str]) -> int:
    command = [sys.executable, "-P", "-m", "hoplab.cluster.boot", *arguments]
    engines = [subprocess.Popen(command, env=os.environ | environment | {INDEX: str(i)}) for i in indices]
    session = select.poll()
    session.register(sys.stdout, select.POLLERR)
    try:
        while not session.poll(LOOK_MS):
            for engine in engines:
                if (code := engine.poll()) is not None:
                    if code < 0:
                        print(f"an engine was killed by {signal.Signals(-code).name}")
                    return code if code >= 0 else 128 - code
        return 0
    finally:
        for engine in engines:
            engine.kill()  # Compiled code heeds nothing gentler.


if __name__ == "__main__":
    sys.exit(escort(**json.load(sys.stdin)))
