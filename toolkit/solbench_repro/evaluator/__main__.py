"""Start the judge. The host's requests come on stdin, and the answers go to stdout."""

import gc
import os
import sys


def main() -> None:
    # Nothing that a solution can write to may be on the judge's import path.
    del sys.path[0]
    requests, answers = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if cores := sys.argv[3:]:
        os.sched_setaffinity(0, map(int, cores))
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    os.environ["OMP_NUM_THREADS"] = "1"

    from . import bytecode
    from .processes import guard_this_process

    guard_this_process()
    bytecode.use_staged()
    # Collections during torch's import find nothing, and take a quarter of its time.
    gc.disable()
    from .judge import serve

    gc.freeze()
    gc.enable()
    serve(requests, answers, device_kind=sys.argv[1], scratch=sys.argv[2])


main()
