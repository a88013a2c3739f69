"""Following a page of the manual as its reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.problems import ROOT

# A file under its name, or commands and perhaps their output.
_STEP = re.compile(
    r"^`(?P<file>[\w./]+)`:\n\n```\w+\n(?P<content>.*?)```"
    r"|^```sh\n(?P<commands>.*?)```(\n\n```text\n(?P<output>.*?)```)?",
    re.S | re.M,
)
# A busy machine can give these any verdict, so neither it nor its exit code is held against them.
_JUDGES_TIMES = re.compile(r" reproduce |--fail-if-slower")
_VERDICT = re.compile(r"^.*\b(Reproduced|slower)\b.*$", re.M)
# How many bundles a search leaves depends on its times.
_COUNT = re.compile(r"\d+ of \d+ workloads passed|(?<!\S)\d+/\d+(?!\S)")
_OF_THE_MACHINE = re.compile(r"AMD EPYC|\b([nµm]s|[KM]iB)\b|SHA256:\S+")
_AS_A_READER = {
    "COLUMNS": "80",
    **{f"GIT_{role}_NAME": "Reader" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "reader@example.org" for role in ("AUTHOR", "COMMITTER")},
}


def follow(page, folder="."):
    """Write its files and run its commands in order. What it quotes must have been printed."""
    printed = []
    for step in _STEP.finditer((ROOT / page).read_text()):
        if step["file"]:
            file = Path(folder, step["file"])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(step["content"])
            continue
        printed.append(_run(step["commands"], folder))
        quoted = step["output"] or ""
        if _JUDGES_TIMES.search(step["commands"]):
            quoted = _VERDICT.sub("", quoted)
        assert not (missing := first_missing(quoted, printed[-1])), f"{missing}\n{printed[-1]}"
    return "".join(printed)


def first_missing(quoted, printed):
    """The first of the quoted words that does not come in its turn."""
    real = iter(_stable_words(printed))
    return next((word for word in _stable_words(quoted) if word not in real), None)


def _stable_words(text):
    """Without figures, digests and the like. Counts of what passed are stable."""
    text = _COUNT.sub(lambda it: f" ={it[0].replace(' ', '_')} ", _OF_THE_MACHINE.sub("", text))
    words = (it for it in text.split() if it.startswith("=") or not re.search(r"\d", it))
    return [word for word in words if re.search(r"\w", word)]


def _run(commands, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", commands],
        cwd=folder,
        # The pages quote a CPU's output.
        env=os.environ | _AS_A_READER | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    stated = re.search(r"# exits (\d)", commands)
    expected = (0, 1, 4) if _JUDGES_TIMES.search(commands) else (int(stated[1]) if stated else 0,)
    assert done.returncode in expected, commands + done.stdout
    return done.stdout
