"""What kind of machine this is, without saying which one."""

import platform
import re
from contextlib import suppress
from pathlib import Path

from solbench_repro.record.setup import Host


def describe_host() -> Host:
    cpu = platform.machine()
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            cpu = found[1]
    return Host(
        cpu=cpu, machine=platform.machine(), kernel=f"{platform.system()} {platform.release()}"
    )
