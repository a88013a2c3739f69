"""A result whose every name would be markup somewhere."""

import json
from pathlib import Path

import pytest

from support.bundles import write_bundle
from support.problems import evaluate_code, tensor, write_problem, write_solution

PROBLEM = r"=1+1 <script>alert(1)</script> \input{/etc/passwd} $x_1$ 100% & #1 | ~^ é 行列 }"
SOLUTION = '_fast" onload="x {{7*7}} [a](b) *c* $\\oops$\x1b[31m\nnext'
AXIS = "[*@axis"


@pytest.fixture(scope="session")
def awkward(tmp_path_factory, key):
    folder = tmp_path_factory.mktemp("awkward")
    problem = write_problem(
        folder / "problem",
        workloads=[{"uuid": f"-{n}+1", "axes": {AXIS: n}, "inputs": {}} for n in (2, 4, 8)],
        name=PROBLEM,
        description="</p><img src=x>",
        axes={AXIS: {"type": "var"}},
        inputs={"x": tensor(AXIS)},
        outputs={"y": tensor(AXIS)},
        reference="def run(x):\n    return x * 2\n",
    )
    code = "def run(x):  # </pre><script>\n    assert len(x) < 8, '<b>too long'\n    return x + x\n"
    path = write_solution(folder / "s.json", {"kernel.py": code})
    named = json.loads(path.read_text()) | {"name": SOLUTION, "author": "R&D and {Friends"}
    path.write_text(json.dumps(named))
    return write_bundle(evaluate_code(problem, path, trials=2), key, Path(folder / "it's here.zip"))
