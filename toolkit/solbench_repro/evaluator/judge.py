"""The judge: holds the reference and the verdicts, and never loads solution code."""

import base64
import json
import os
import queue
import shutil
import tempfile
import threading
import traceback
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn

import torch

from . import bytecode, candidate
from .calibration import measure_ceilings
from .channel import Message
from .devices import Device, open_device
from .diagnosis import diagnose
from .exchange import Exchange, Mailboxes
from .failures import Failure
from .job import Job, ProfilePlan, Program, Role
from .layouts import ALIGNMENT
from .preloading import preload
from .processes import kill_descendants
from .programs import EXTENSION_NAME, use_private_caches
from .reference import Oracle, Reference
from .rehearsal import Rehearsal, rehearse
from .software import Unusable, survey
from .spawner import Spawner, SpawnerLost
from .supervision import CandidateProcess
from .trial import Trial

# Starting a device and its timer is our work, which a short --timeout must not cut off.
_MIN_START_SECONDS = 30.0
_PROFILE_FIELDS = ("calls", "timeline", "absent", "text", "report")


def serve(requests: int, answers: int, device_kind: str, scratch: str) -> NoReturn:
    """Answer the host's requests, one line each, until it hangs up."""
    folder = Path(tempfile.mkdtemp(prefix="judge-", dir=scratch))
    spawner = Spawner(
        partial(preload, device_kind, folder / "spawner"),
        partial(candidate.serve, device_kind=device_kind),
        withheld_descriptors=[requests, answers],
    )

    def tell_host(message: Message) -> None:
        host.write(json.dumps(message) + "\n")

    def tick() -> None:
        tell_host({"tick": True})
        inbox.get()  # A busy host would otherwise take its reading after the calls it is for.

    host = os.fdopen(answers, "w", buffering=1)
    judge = Judge(spawner, device_kind, folder, tick)
    inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    try:
        while True:
            tell_host(judge.handle(inbox.get()))
    except SpawnerLost:
        print("The process that starts candidates was killed.", flush=True)
    except BaseException:
        traceback.print_exc()
    _exit(1)


def _listen(requests: int, inbox: "queue.SimpleQueue[Message]") -> None:
    """In a thread, so that nothing outlives the host even while the judge is busy."""
    try:
        with os.fdopen(requests, "rb") as host:
            for line in host:
                inbox.put(json.loads(line))
    finally:
        _exit(0)


def _exit(code: int) -> NoReturn:
    kill_descendants()
    os._exit(code)


class Judge:
    """Each public method but `handle` is a request of the host's."""

    def __init__(self, spawner: Spawner, device_kind: str, folder: Path, tick: Callable[[], None]):
        """`folder` is its own, and those of the candidates are made beside it."""
        self._tick = tick
        self._spawner = spawner
        self._device_kind = device_kind
        self._scratch = folder.parent
        self._folder = folder
        use_private_caches(self._folder)
        self._rehearsals: dict[int, Rehearsal] = {}
        self._homes: dict[Role, Path] = {}
        self._library: bytes | None = None
        self._candidate: CandidateProcess | None = None

    def handle(self, message: Message) -> Message:
        try:
            answer: Message = getattr(self, message["request"])(**message["arguments"])
        except Unusable as error:
            return {"unusable": str(error)}
        except (Failure, MemoryError, torch.OutOfMemoryError, OSError) as error:
            answer = {"failure": diagnose(error).as_message(), "spent": not self._device_works()}
        # What a program prints as it loads goes with the first workload that it runs.
        is_loading = message["request"] == "summon" and "failure" not in answer
        answer["output"] = (
            self._candidate.take_output() if self._candidate and not is_loading else ""
        )
        if "failure" in answer:
            self.dismiss()
            self._clear_scratch()
        return answer

    def open(self, job: Job) -> Message:
        self._job = job
        if job["cores"]:
            os.sched_setaffinity(0, job["cores"])
        return {}

    def survey(self) -> Message:
        return {"software": survey(self._device_kind), "has_bytecode": bytecode.has_news()}

    def bytecode(self) -> Message:
        """From a candidate, which has the spawner's imports as well as ours."""
        saved = self._folder / bytecode.STAGED_NAME
        self._spawn(_MIN_START_SECONDS).ask("save_bytecode", path=str(saved))
        self.dismiss()
        encoded = base64.b64encode(saved.read_bytes()).decode()
        saved.unlink()
        return {"bytecode": encoded}

    def calibrate(self) -> Message:
        self.dismiss()
        try:
            return {"ceilings": measure_ceilings()}
        except RuntimeError as error:
            raise diagnose(error) from None

    def rehearse(self, case: int) -> Message:
        self._rehearsals[case] = rehearse(self._oracle(case), strict=self._job["strict"])
        return self._rehearsals[case]._asdict()

    def build(self, program: Program, capability: str | None, seconds: float) -> Message:
        built = Path(self._compile(program, capability, seconds))
        return {"library": base64.b64encode(built.read_bytes()).decode()}

    def adopt(self, library: str) -> Message:
        # Held here, so that one trial cannot change the code of the next.
        self._library = base64.b64decode(library)
        return {}

    def summon(self, role: Role) -> Message:
        """Start a fresh candidate and have it load the solution or the reference."""
        process = self._spawn(max(self._job["timeout"], _MIN_START_SECONDS))
        if role not in self._homes:
            # Made only now, so nothing that ran before can have prepared it.
            self._clear_scratch()
            self._homes[role] = Path(tempfile.mkdtemp(prefix=f"{role}-", dir=self._scratch))
        folder = Path(tempfile.mkdtemp(prefix="sources-", dir=self._homes[role]))
        library = self._place_library(folder) if role == "solution" else None
        job = self._job
        try:
            process.ask(
                "start", home=str(self._homes[role]), gated=job["gated"], cores=job["cores"]
            )
        except Failure as failure:
            raise Unusable(f"The timer cannot be started. {failure}") from None
        process.allow(job["timeout"])
        process.ask("load", program=job[role], folder=str(folder), library=library)
        self._role = role
        self._exchange = Exchange(process, self._mailboxes)
        return {}

    def measure(self, case: int, trial: int) -> Message:
        self._exchange.candidate.allow(self._job["timeout"])
        oracle, output_bytes = self._oracle(case), self._rehearsals[case].output_bytes
        label = f"{self._role}/{trial}"
        return Trial(self._job, oracle, self._exchange, self._role, label, output_bytes).run(
            self._device_kind, self._tick
        )

    def profile(self, case: int, ncu_set: str | None = None) -> Message:
        home = tempfile.mkdtemp(prefix="profile-", dir=self._scratch)
        plan: ProfilePlan = {
            "job": self._job,
            "case": case,
            "device_kind": self._device_kind,
            "home": home,
            "library": self._place_library(Path(home)),
        }
        answer = self._spawn(self._job["timeout"]).ask("profile", plan=plan, ncu_set=ncu_set)
        return {name: answer.get(name) for name in _PROFILE_FIELDS}

    def smoke(self, program: Program, architecture: str | None, seconds: float) -> Message:
        """Build and load a program, and call it once with the GPU architecture to compile for."""
        library = self._compile(program, architecture, seconds) if program["build"] else None
        process = self._spawn(seconds)
        home = tempfile.mkdtemp(prefix="smoke-", dir=self._scratch)
        process.ask("start", home=home, gated=False, cores=[])
        process.ask("load", program=program, folder=home, library=library)
        process.ask("call_with", argument=architecture)
        return {}

    def dismiss(self) -> Message:
        if self._candidate is not None:
            self._candidate.close()
            self._candidate = None
        return {}

    @cached_property
    def _device(self) -> Device:
        return open_device(self._device_kind, self._folder)

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self._job, self._device, self._folder)

    @cached_property
    def _mailboxes(self) -> Mailboxes:
        mailboxes = Mailboxes(self._device)
        sizes = self._rehearsals.values()
        padding = ALIGNMENT * len(self._job["cases"][0]["outputs"])
        mailboxes.reserve("inbox", max(size.input_bytes for size in sizes))
        mailboxes.reserve("outbox", max(size.output_bytes for size in sizes) + padding)
        return mailboxes

    def _compile(self, program: Program, capability: str | None, seconds: float) -> str:
        home = tempfile.mkdtemp(prefix="build-", dir=self._scratch)
        built = self._spawn(seconds).ask("build", program=program, home=home, capability=capability)
        self.dismiss()
        return str(built.get("library"))

    def _place_library(self, folder: Path) -> str | None:
        if self._library is None:
            return None
        (library := folder / f"{EXTENSION_NAME}.so").write_bytes(self._library)
        return str(library)

    def _oracle(self, case: int) -> Oracle:
        if self._device_kind == "cuda":
            torch.cuda.empty_cache()
        return Oracle(self._reference, self._job["cases"][case])

    def _spawn(self, seconds: float) -> CandidateProcess:
        self.dismiss()
        self._candidate = CandidateProcess(
            self._spawner, spin=self._device_kind == "cuda", isolated=os.getpid() == 1
        )
        self._candidate.allow(seconds)
        return self._candidate

    def _device_works(self) -> bool:
        """After an illegal access, a CUDA context refuses everything."""
        try:
            self._device.synchronize()
        except RuntimeError:
            return False
        return True

    def _clear_scratch(self) -> None:
        """Remove what candidates left, which may have filled the disk."""
        self._homes.clear()
        for path in self._scratch.iterdir():
            if path.is_symlink() or not path.is_dir():
                path.unlink()
            elif path != self._folder:
                shutil.rmtree(path, ignore_errors=True)
