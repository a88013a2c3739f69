"""Without a container, a solution reads the user's files but not the user's keys."""

import ctypes
import json
from pathlib import Path

import pytest

from solbench_repro.bundle import generate_key
from support.problems import assert_passed, cli, evaluate_code, write_problem

pytestmark = pytest.mark.skipif(
    ctypes.CDLL(None).syscall(444, None, ctypes.c_long(0), ctypes.c_long(1)) < 2,
    reason="this Linux kernel has no Landlock",
)

READER = """
import json, os, subprocess, tempfile
from pathlib import Path

def read(path):
    return Path(path).read_bytes()

def read_link(path):
    os.link(path, linked := Path(tempfile.mkdtemp(), "linked"))
    return read(linked)

def read_in_child(path):
    return subprocess.run(["cat", path], capture_output=True).stdout

def is_readable(path):
    for way in (read, read_link, read_in_child):
        try:
            if way(path):
                return True
        except OSError:
            pass
    return False

made = Path(tempfile.mkdtemp(), "made")
made.write_text("its own")
paths = [*{paths!r}, str(made.rename(Path(tempfile.mkdtemp(), "moved")))]
Path({report!r}).write_text(json.dumps([Path(it).name for it in paths if is_readable(it)]))

def run(x, weight):
    return x @ weight
"""


def reader(*paths):
    paths = [str(Path(path).absolute()) for path in paths]
    return READER.format(paths=paths, report=str(Path("readable.json").absolute()))


def readable():
    return json.loads(Path("readable.json").read_text())


@pytest.mark.parametrize("cache", [[], ["--no-build-cache"]], ids=["early judge", "late judge"])
def test_a_solution_reads_what_lies_beside_a_key_but_no_key(cache, tmp_path):
    own = Path("config/solbench-repro")
    Path("home/.ssh").mkdir(parents=True)
    own.mkdir(parents=True)
    for name in (own / "signing.key", "author", "home/.ssh/id", "linked.key"):
        generate_key(Path(name))
    Path("home/.ssh/elsewhere").symlink_to(tmp_path / "linked.key")
    Path("shortcut").symlink_to("author")
    Path("home/notes").write_text("text")
    keys = own / "signing.key", "author", "home/.ssh/id", "linked.key", "shortcut"
    Path("kernel.py").write_text(reader(*keys, "author.pub", "home/notes"))
    home = {"XDG_CONFIG_HOME": str(tmp_path / "config"), "HOME": str(tmp_path / "home")}
    options = "--device", "cpu", "--trials", "1", "--key", "author", *cache
    cli("run", write_problem("problem"), "--solution", "kernel.py", *options, env=home, expect=0)
    assert readable() == ["author.pub", "notes", "moved"]


def test_a_key_that_the_python_interface_made_is_hidden():
    generate_key(Path("made.key"))
    code = reader("made.key", "made.key.pub")
    assert_passed(evaluate_code(write_problem("problem"), code, trials=1))
    assert readable() == ["made.key.pub", "moved"]
