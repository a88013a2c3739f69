"""The judge's line to the host, which no other party has."""

import os
import queue
import threading
import traceback
from pathlib import Path
from typing import Any, NoReturn, get_args

from ..shared.processes import kill_descendants
from ..wire.messages import Done, Envelope, open_line
from ..wire.to_judge import JudgeRequest, ReadSensors, Renew
from .importer import RENEWAL_CODE
from .requests import Judge
from .spawner import Spawner, SpawnerLost


def serve(
    requests: int,
    answers: int,
    spawner: Spawner,
    device_kind: str,
    folder: Path,
    importer: int,
    *,
    is_renewed: bool,
) -> NoReturn:
    """Answer the host's requests, one line each, until it hangs up."""

    def tell_host(envelope: Envelope[Any]) -> None:
        host.write(envelope.line())
        host.flush()

    def read_sensors() -> None:
        tell_host(Envelope(ReadSensors(judge.waiting_contexts())))
        inbox.get()  # A busy host would otherwise take its reading after the calls it is for.

    host = os.fdopen(answers, "wb")
    judge = Judge(spawner, device_kind, folder, read_sensors, importer)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    try:
        if is_renewed:
            tell_host(Envelope(Done()))
        while not isinstance(request := inbox.get(), Renew):
            tell_host(judge.answer(request))
        _exit(RENEWAL_CODE)
    except SpawnerLost:
        print("The process that starts solutions was killed.", flush=True)
    except BaseException:
        traceback.print_exc()
    _exit(1)


def _listen(requests: int, inbox: "queue.SimpleQueue[Any]") -> None:
    """In a thread, so that nothing outlives the host even while the judge is busy."""
    try:
        with os.fdopen(requests, "rb") as host:
            for line in host:
                inbox.put(open_line(line, [*get_args(JudgeRequest), Renew, Done]).message)
    except ValueError:
        traceback.print_exc()
    finally:
        _exit(0)


def _exit(code: int) -> NoReturn:
    kill_descendants()
    os._exit(code)
