"""Starting the far side through the user's own ssh client."""

import math
import os
import select
import shlex
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from solbench_repro.digests import digest_json
from solbench_repro.errors import InputError, MachineError
from solbench_repro.gpu import READONLY_VARIABLE, is_readonly
from solbench_repro.remote import bootstrap, frames, release
from solbench_repro.remote.frames import FrameStream
from solbench_repro.remote.sharing import OpenConnections, shared_connections
from solbench_repro.reporting import Reporter
from solbench_repro.signals import uninterrupted

SSH_VARIABLE = "SOLBENCH_REPRO_SSH"
# No terminal, and nothing forwarded: an agent may hold the signing key.
_OPTIONS = ("-T", "-a", "-x", "-oClearAllForwardings=yes", "-oRemoteCommand=none")
# Every login shell passes this on as it is. The home folder is kept off the import path.
_LOADER = "import sys;sys.path=list(filter(None,sys.path));exec(eval(sys.stdin.buffer.readline()))"
_CLOCK_VARIABLES = ("SOL_EXECBENCH_GPU_CLK_MHZ", "SOL_EXECBENCH_DRAM_CLK_MHZ")
_MAX_GREETING_BYTES = 2**16
_KEPT_STDERR_BYTES = 1500
_START_SECONDS = 1200
_CLEAN_UP_SECONDS = 30
_SSH_FAILED, _NOT_FOUND = 255, 127


class SshProcess:
    def __init__(self, host: str, python: str | None):
        if not host or host.startswith("-") or not host.isprintable() or " " in host:
            raise InputError(f"--host {host!r} is no host. Put ssh's options in {SSH_VARIABLE}.")
        self._host, self._python = host, python
        self._stream: FrameStream | None = None
        self._stderr = b""
        self._room = _MAX_GREETING_BYTES
        # ssh needs our terminal for its questions. It must outlive a Ctrl-C there, so that we can
        # wait for the far side to clean up.
        script = f'trap "" INT; exec env {os.environ.get(SSH_VARIABLE) or "ssh"} "$@"'
        command = f"{_shell_word(python or 'python3')} -c {shlex.quote(_LOADER)}"
        # A first install has no heartbeat of ours. ssh gives up after four of these intervals.
        keepalive = f"-oServerAliveInterval={math.ceil(frames.SILENCE_SECONDS / 4)}"
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", script, "ssh", *_OPTIONS, keepalive, host, command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
        )
        assert self._process.stdin and self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout
        self._stderr_reader = threading.Thread(target=self._read_stderr, daemon=True)
        self._stderr_reader.start()

    def log_in(self) -> None:
        """The far side then imports this release, if it has it, while we get on with our work."""
        self._send(self._script())
        self._next_words()

    def start(self, reporter: Reporter) -> FrameStream:
        """Have this release installed if it is not there."""
        archives = {"send tool": release.tool_archive, "send pip": release.pip_archive}
        while (words := self._next_words()) != "ready":
            if words in archives:
                reporter.progress(f"Sending this release to {self._host}")
                archive = archives.pop(words)()
                self._send(b"%d\n" % len(archive) + archive)
            elif words == "again":
                self._send(self._script())
            elif words == "installing":
                reporter.progress(f"Installing its libraries on {self._host}, once")
        self._send(b"\n")
        self._stream = FrameStream(os.dup(self._stdout.fileno()), os.dup(self._stdin.fileno()))
        self._stdin.close()
        self._stdout.close()
        return self._stream

    def close(self, seconds: float = _CLEAN_UP_SECONDS) -> None:
        """Waits for the far side to end its work and restore its clocks."""
        with uninterrupted():
            self._stdin.close()
            self._stdout.close()
            if self._stream:
                self._stream.close()
            for stop in (self._process.terminate, self._process.kill):
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(seconds if self._stream else 1)
                stop()
            self._process.wait()
            # A shared master connection may keep stderr open.
            self._stderr_reader.join(0.2)

    @property
    def last_words(self) -> str:
        return " ".join(self._stderr.decode(errors="replace").replace("@@", "").split())

    def _script(self) -> bytes:
        environment = {name: os.environ[name] for name in _CLOCK_VARIABLES if name in os.environ}
        needs = [] if self._python else release.requirements()
        wanted = {
            # The far side's own setting is never lifted.
            "environment": environment | ({READONLY_VARIABLE: "1"} if is_readonly() else {}),
            "installs": self._python is None,
            "release": release.release_digest(),
            "requirements": needs,
            "needs": digest_json(needs),
            "loader": _LOADER,
            "remedy": "Install the same one in it, or drop --remote-python."
            if self._python
            else "Delete ~/.local/share/solbench-repro/remote there.",
        }
        source = Path(bootstrap.__file__).read_text(encoding="utf-8")
        return ascii(f"{source}\nmain({wanted!a})").encode() + b"\n"

    def _send(self, data: bytes) -> None:
        # If ssh has failed, its last words say more than a broken pipe would.
        with suppress(OSError), os.fdopen(os.dup(self._stdin.fileno()), "wb") as stream:
            stream.write(data)

    def _next_words(self) -> str:
        line = bytearray()
        while not (line.startswith(bootstrap.MARK.encode()) and line.endswith(b"\n")):
            if line.endswith(b"\n"):
                line.clear()
            self._room -= 1
            if self._room < 0 or not select.select([self._stdout], [], [], _START_SECONDS)[0]:
                raise MachineError(
                    f"{self._host} does not answer as solbench-repro does. "
                    f"Check that `ssh {self._host} python3 -V` prints only a version."
                )
            if not (byte := self._stdout.read(1)):
                raise self._failure()
            line += byte
        words = line.decode(errors="replace").removeprefix(bootstrap.MARK).strip()
        if words.startswith("refused "):
            raise MachineError(f"On {self._host}: {words.removeprefix('refused ')}")
        return words

    def _failure(self) -> MachineError:
        self.close()
        remedy = {
            _SSH_FAILED: f"Check that `ssh {self._host}` logs you in.",
            _NOT_FOUND: "It needs ssh here, and python3 on the PATH there or --remote-python.",
        }.get(self._process.returncode, f"Check that `ssh {self._host} python3 -V` works.")
        words = self.last_words.rstrip(".") or "it said nothing"
        return MachineError(f"Cannot start on {self._host}: {words}. {remedy}")

    def _read_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while data := stream.read(2**16):
                self._stderr = (self._stderr + data)[-_KEPT_STDERR_BYTES:]


def log_in_early(host: str, python: str | None) -> None:
    """Within `shared_connections`, ahead of slow imports. `reach` then finds the login."""
    with shared_connections() as shared:
        shared.logins[host, python] = log_in(host, python, shared)


def log_in(host: str, python: str | None, shared: OpenConnections) -> SshProcess:
    ssh = SshProcess(host, python)
    shared.cleanup.callback(ssh.close)
    ssh.log_in()
    return ssh


def _shell_word(path: str) -> str:
    """A command starts in the home folder."""
    return shlex.quote(f"./{path[2:]}" if path.startswith("~/") else path)
