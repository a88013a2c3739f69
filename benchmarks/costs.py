"""What one command costs its own process, without the judges that it starts."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

# The peak in getrusage would include the parent's, from before the exec.
_COUNTED = """\
import atexit, json, re, sys, time

def count(path=sys.argv.pop(1)):
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    with open(path, "w") as file:
        json.dump([time.process_time(), int(peak) * 1024 / 1e6], file)

atexit.register(count)
{prelude}
from solbench_repro.cli import main
main()
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} s of CPU, {self.megabytes:.0f} MB"


def cost_of(*arguments: object, prelude: str = "", exit_code: int = 0) -> Cost:
    with tempfile.NamedTemporaryFile() as counts:
        command = [sys.executable, "-c", _COUNTED.format(prelude=prelude), counts.name]
        started = time.perf_counter()
        done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode != exit_code:
            sys.exit(f"{arguments[0]} exited with {done.returncode}:\n{done.stderr[-2000:]}")
        return Cost(seconds, *json.load(counts))
