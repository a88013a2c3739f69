"""Start the importer, whose forks are the judges. Requests come on stdin, and answers go to stdout.

This is the one module that knows every party.
"""

import gc
import json
import os
import socket
import sys
import tempfile
from functools import partial
from pathlib import Path

from . import DEVICE_FOLLOWS, HIDDEN_PATHS_VARIABLE, LAYER_FOLDER


def _read_device(requests: int) -> str:
    """For a judge that was started before the host had chosen one."""
    # Unbuffered, since the next line is the judge's.
    if not (line := os.fdopen(requests, "rb", buffering=0, closefd=False).readline()):
        os._exit(0)
    gpu_uuid, cores, hidden = json.loads(line)
    os.environ[HIDDEN_PATHS_VARIABLE] = json.dumps(hidden)
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu_uuid or ""
    if cores:
        os.sched_setaffinity(0, cores)
    return "cuda" if gpu_uuid else "cpu"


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
    # fbtriton looks for the GPU with cuInit, which fails in the workers that torch.compile forks.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"

    from .shared import bytecode
    from .shared.processes import guard_this_process

    guard_this_process()
    bytecode.use_staged()
    # Collections during torch's import find nothing, and take a quarter of its time.
    gc.disable()
    from .candidate import preloading
    from .candidate.precompiling import precompile, preload_fake_tensors
    from .candidate.requests import Candidate
    from .judge.importer import fork_judges
    from .judge.serving import serve
    from .judge.spawner import Spawner
    from .shared.turns import serve_turns
    from .wire.plans import Party
    from .wire.precompiling import Precompile
    from .wire.to_candidate import CandidateRequest
    from .wire.to_replayer import ReplayerRequest

    gc.freeze()
    gc.enable()
    # Last, and only now, so that it stands in for nothing that the judge has imported.
    if (layer := Path(__file__).resolve().parents[1] / LAYER_FOLDER).is_dir():
        sys.path.append(str(layer))
        for_children = os.environ.get("PYTHONPATH"), str(layer)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, for_children))
    device_kind, scratch = sys.argv[1], Path(sys.argv[2])
    if device_kind == DEVICE_FOLLOWS:
        device_kind = _read_device(requests)
    importer = os.getpid()
    preload = partial(preloading.preload, device_kind)

    def candidate(connection: socket.socket) -> None:
        usual = Candidate(device_kind).handle

        def handle(request: CandidateRequest | Precompile) -> object:
            return precompile(request) if isinstance(request, Precompile) else usual(request)

        serve_turns(connection, CandidateRequest | Precompile, handle, spin=device_kind == "cuda")

    def preload_triton(home: Path) -> None:
        preloading.preload_triton(home)
        # Without a GPU, Triton is wanted only to compile ahead.
        if device_kind == "cpu":
            preload_fake_tensors()

    def replayer(connection: socket.socket) -> None:
        # It needs CUDA's bindings, which a host without a GPU may lack.
        from .replayer.requests import Replayer

        serve_turns(connection, ReplayerRequest, Replayer().handle, spin=True)

    def judge(is_renewed: bool) -> None:
        folder = Path(tempfile.mkdtemp(prefix="judge-", dir=scratch))
        spawner = Spawner(
            preload,
            partial(preload_triton, folder / "spawner"),
            {Party.CANDIDATE: candidate, Party.REPLAYER: replayer},
            withheld_descriptors=[requests, answers],
        )
        serve(requests, answers, spawner, device_kind, folder, importer, is_renewed=is_renewed)

    def prepare_for_more() -> None:
        preload()
        if device_kind == "cuda":
            preload_triton(scratch / "importer")

    fork_judges(judge, prepare_for_more, scratch)


main()
