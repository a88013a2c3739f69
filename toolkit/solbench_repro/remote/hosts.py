"""The near side: calls on another host, whose every answer is checked before it is believed."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from solbench_repro.choices import RuntimeName
from solbench_repro.digests import digest_bytes, digest_file
from solbench_repro.errors import InputError, MachineError
from solbench_repro.image.locks import require_lock
from solbench_repro.image.recipes import find_recipe, shipped_recipes
from solbench_repro.remote import shelf
from solbench_repro.remote.calls import (
    FarError,
    RemoteCall,
    Reported,
    decode,
    describe_call,
    encode,
    signature,
)
from solbench_repro.remote.frames import Frame, StreamEnded
from solbench_repro.remote.sharing import shared_connections
from solbench_repro.remote.ssh import SshProcess, log_in
from solbench_repro.reporting import SILENT, Reporter

T = TypeVar("T")
_CHUNK_BYTES = 2**20
_MAX_UNSENT_BYTES = 2**24
_LAST_WORDS_SECONDS = 2


class FarHost:
    def __init__(self, name: str, ssh: SshProcess, reporter: Reporter):
        self.name = name
        self._ssh = ssh
        self._stream = ssh.start(reporter)
        self._unsent: list[bytes] = []
        self.is_usable = True

    def call(
        self,
        function: Callable[..., T],
        *arguments: Any,
        meanwhile: Callable[[], object] = lambda: None,
        take_item: Callable[[bytes], None] | None = None,
    ) -> T:
        """A reporter among the arguments gets the far side's reports."""
        if not self.is_usable:
            self.give_up("the connection was ended during an earlier call")
        self._send_unsent()
        reporter = next((one for one in arguments if isinstance(one, Reporter)), SILENT)
        self._stream.send(Frame.CALL, encode(RemoteCall, describe_call(function, arguments)))
        try:
            meanwhile()
            kind, payload = self._await_answer(reporter, take_item)
        except BaseException:
            # It is amid a call, and only the connection's end stops that.
            self.is_usable = False
            self._ssh.close()
            raise
        if kind is Frame.RAISE:
            raised = self._read(FarError, payload)
            error = InputError if raised.is_bad_input else MachineError
            raise error(f"On {self.name}: {raised.message}")
        answer: T = self._read(signature(function)[1], payload)
        return answer

    def send(self, files: Sequence[bytes | Path], reporter: Reporter) -> list[Path]:
        """Only those that it lacks. Returns their places there."""
        digests = [digest_bytes(it) if isinstance(it, bytes) else digest_file(it) for it in files]
        paths, present = self.call(shelf.look_up, digests)
        if not len(paths) == len(present) == len(files):
            self.give_up("it answered for other files")
        found = zip(digests, files, present, strict=True)
        if missing := {digest: file for digest, file, is_there in found if not is_there}:
            upload = partial(self._upload, missing.values(), reporter)
            self.call(shelf.receive_files, list(missing), meanwhile=upload)
        return paths

    def send_before_next_call(self, content: bytes) -> str:
        """Returns its digest. A campaign's many small files then share their round trips."""
        self._unsent.append(content)
        if sum(map(len, self._unsent)) > _MAX_UNSENT_BYTES:
            self._send_unsent()
        return digest_bytes(content)

    def software(
        self, image: str | None, runtime: RuntimeName | None
    ) -> tuple[str | None, RuntimeName | None]:
        """What `--image` and `--runtime` come to there. A recipe file is one of ours."""
        if not (image and (found := find_recipe(image))):
            return image, runtime
        if image not in shipped_recipes():
            image = self.call(shelf.receive_recipe, require_lock(found))
        return image, runtime or (None if self.call(has_engine) else RuntimeName.NATIVE)

    def give_up(self, reason: str) -> NoReturn:
        self.is_usable = False
        self._ssh.close(_LAST_WORDS_SECONDS)
        words = f" ({self._ssh.last_words})" if self._ssh.last_words else ""
        raise MachineError(
            f"Lost {self.name}: {reason}{words}. Its work there ends by itself. "
            "Run the same command again; a campaign resumes."
        )

    def _await_answer(
        self, reporter: Reporter, take_item: Callable[[bytes], None] | None
    ) -> tuple[Frame, bytes]:
        while True:
            try:
                kind, payload = self._stream.receive()
            except StreamEnded as ending:
                self.give_up(str(ending))
            if kind in (Frame.RETURN, Frame.RAISE):
                return kind, payload
            if kind is Frame.ITEM and take_item:
                take_item(payload)
            elif kind is not Frame.REPORT:
                self.give_up("it sent a message that was not asked for")
            elif (reported := self._read(Reported, payload)).method == "progress":
                reporter.progress(reported.text, reported.done, reported.total)
            else:
                getattr(reporter, reported.method)(reported.text)

    def _read(self, kind: Any, payload: bytes) -> Any:
        try:
            return decode(kind, payload)
        except ValueError:
            self.give_up("it sent an answer that cannot be read")

    def _send_unsent(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent:
            self.send(unsent, SILENT)

    def _upload(self, files: Iterable[bytes | Path], reporter: Reporter) -> None:
        for file in files:
            with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
                while chunk := stream.read(_CHUNK_BYTES):
                    if isinstance(file, Path):
                        size = file.stat().st_size
                        reporter.progress(f"Sending {file.name}", stream.tell(), size)
                    self._stream.send(Frame.CHUNK, chunk)
            self._stream.send(Frame.CHUNK, b"")


@contextmanager
def reach(host: str, python: str | None = None, reporter: Reporter = SILENT) -> Iterator[FarHost]:
    with shared_connections() as shared:
        far = shared.by_address.get((host, python))
        if not (far and far.is_usable):
            with reporter.paused():
                ssh = shared.logins.pop((host, python), None) or log_in(host, python, shared)
            far = shared.by_address[host, python] = FarHost(host, ssh, reporter)
        yield far


def has_engine() -> bool:
    from solbench_repro.runtime.engine import open_engine

    with suppress(MachineError), open_engine():
        return True
    return False
