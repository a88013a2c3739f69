"""A solution as a function, a file or a folder."""

import subprocess
import sys
from pathlib import Path

import pytest

from solbench_repro.dataset import pack_solution
from solbench_repro.errors import InputError
from solbench_repro.problem import Solution, load_problem, load_solution
from solbench_repro.problem.solution_files import as_first_released
from support.problems import MATMUL, in_process, write_problem, write_solution

RUN = "def run(x, weight):\n    return VALUE\n"
VALUE = "VALUE = 7\n"


def load(wanted, files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    return load_solution(load_problem(write_problem("problem")), Path(wanted))


def call_elsewhere(solution):
    """With only the files that it brought."""
    for name, content in solution.files.items():
        Path("elsewhere", name).parent.mkdir(parents=True, exist_ok=True)
        Path("elsewhere", name).write_text(content)
    module = solution.spec.entry_file.removesuffix(".py").replace("/", ".")
    code = f"import importlib; print(importlib.import_module({module!r}).run(0, 0))"
    return subprocess.check_output([sys.executable, "-S", "-c", code], cwd="elsewhere", text=True)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("wanted", "files"),
    [
        ("k.py", {"k.py": f"from a import *\n{RUN}", "a.py": "from b.c import *", "b/c.py": VALUE}),
        ("d/k.py::run", {"d/k.py": f"from .a import VALUE\n{RUN}", "d/a.py": VALUE}),
        (
            "v1.2/k.py",
            {"v1.2/k.py": f"from . import a\nVALUE = a.VALUE\n{RUN}", "v1.2/a.py": VALUE},
        ),
        ("d/e/k.py", {"d/e/k.py": f"from ..a import VALUE\n{RUN}", "d/a.py": VALUE}),
        ("d/k.py", {"d/k.py": f"from d import VALUE\n{RUN}", "d/__init__.py": VALUE}),
        ("d", {"d/k.py": f"from .a import VALUE\n{RUN}", "d/a.py": VALUE, "d/__init__.py": ""}),
        ("d", {"d/k.py": f"VALUE = __import__('a').VALUE\n{RUN}", "d/a.py": VALUE}),
        ("d", {"d/src/k.py": f"from a import VALUE\n{RUN}", "d/src/a.py": VALUE}),
    ],
)
def test_local_modules_come_along(wanted, files):
    unrelated = {"secret.py": "SECRET = 1", "d/build/k.py": f"SECRET = 1\n{RUN}"}
    solution = load(wanted, files | unrelated)
    assert call_elsewhere(solution) == "7\n"
    assert "SECRET" not in "".join(solution.files.values())


LOADS = "from torch.utils.cpp_extension import load\nload('m', [{}])\n" + RUN
CPP = {"d/csrc/k.cu": '#include "k.h"\nPYBIND11_MODULE(m, m) {}', "d/csrc/k.h": "//"}


@pytest.mark.parametrize(
    ("wanted", "named", "brought"),
    [
        ("d/k.py", "'csrc/k.cu'", True),
        ("d/k.py", "f'{HERE}/csrc/k.cu'", True),
        ("d/k.py", "join(HERE, 'csrc', 'k.cu')", False),
        ("d", "join(HERE, 'csrc', 'k.cu')", True),
        ("d/k.py", "'../secret.cu'", False),
    ],
)
def test_the_cpp_that_python_loads_comes_along(wanted, named, brought):
    solution = load(wanted, CPP | {"d/k.py": LOADS.format(named), "secret.cu": "//"})
    assert set(solution.files) == (
        {"k.py", "csrc/k.cu", "csrc/k.h"} if brought else {"solution.py"}
    )
    assert solution.builds_inline
    said = in_process("check", "problem", "--solution", wanted, expect=0).stderr
    assert ("which is not among its sources" in " ".join(said.split())) != brought


def test_a_folders_reference_is_not_taken_for_its_kernel():
    with pytest.raises(InputError, match="no file with a function `run`"):
        load("d", {"d/reference.py": RUN, "d/k.py": "def fast(x, weight): ..."})
    Path("d/k.py").write_text("run = print")
    assert load_solution(load_problem(Path("problem")), Path("d")).spec.entry_file == "k.py"


@pytest.mark.parametrize("returned", ["void", "space::Tensor"])
@pytest.mark.parametrize(
    "binding",
    [
        'PYBIND11_MODULE(m, m) { m.def("forward", &gemm, "doc"); }',
        "TVM_FFI_DLL_EXPORT_TYPED_FUNC(forward, mine::gemm);",
    ],
)
def test_a_binding_is_read_for_its_function(returned, binding):
    spec = load("k.cu", {"k.cu": f"{returned} gemm(Tensor a) {{}}\n{binding}"}).spec
    assert (spec.entry_function, spec.destination_passing_style) == ("forward", returned == "void")


def test_a_module_that_links_elsewhere_is_refused():
    Path("secret.py").write_text(VALUE)
    Path("d").mkdir()
    Path("d/a.py").symlink_to("../secret.py")
    with pytest.raises(InputError, match="is a link that leaves"):
        load("d/k.py", {"d/k.py": f"import a\n{RUN}"})


def test_the_language_is_told_from_every_file():
    solution = load("k.py", {"k.py": f"import a\n{RUN}", "a.py": "import triton.language as tl"})
    assert solution.spec.languages == ["triton"]


def test_a_lone_file_still_has_the_digest_of_the_first_release():
    first = load("k.py", {"k.py": RUN})
    problem = load_problem(Path("problem"))
    assert first.digest in [one.digest for one in as_first_released(problem, Path("k.py"))]
    assert first.digest == load("other.py::run", {"other.py": RUN}).digest


@pytest.mark.parametrize(
    ("parameters", "fills"),
    [
        ("a, b", False),
        ("x, y", False),
        ("a, b, block=64", False),
        ("a, b, result", True),
        ("a, b, out=None", True),
        ("a, b, result, block=64", True),
    ],
)
def test_the_calling_style_is_told_from_the_parameters(parameters, fills):
    solution = load("k.py::fast", {"k.py": f"def fast({parameters}): ..."})
    assert solution.spec.destination_passing_style == fills


def test_a_function_that_returns_is_not_given_its_optional_output():
    solution = load("k.py", {"k.py": "def run(a, b, out=None):\n    return a @ b"})
    assert not solution.spec.destination_passing_style


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ("d/k.py::fast", "has no function fast. Define it, or name another: FILE::run"),
        ("d/k.py::", "names no function"),
        ("d/k.py:run", "has one colon"),
        ("d/none.py::fast", "Cannot read d/none.py"),
        ("d", "has k.py and l.py with a function `run`"),
    ],
)
def test_what_cannot_be_told_is_refused(wanted, words):
    with pytest.raises(InputError, match=words):
        load(wanted, {"d/k.py": RUN, "d/l.py": RUN})


@pytest.mark.parametrize(
    ("code", "exit_code", "words"),
    [
        (
            "def fast(x, weight): ...",
            2,
            "has no function run. Define it, or name another: FILE::fast",
        ),
        (f"from .gone import VALUE\n{RUN}", 2, "imports .gone, which is not among its sources"),
        (f"import gone\n{RUN}", 0, "imports gone, which is neither among its sources nor"),
        ("def run(a, b, c, d): ...", 0, "is given (x, weight): take the inputs alone, or for"),
        (f"try:\n    import gone\nexcept ImportError:\n    import triton\n{RUN}", 0, ""),
        ("def run(x): ...", 0, "takes (x), but is given (x, weight)"),
        ("def run(x, *, weight): ...", 0, "all by position"),
        ("def run(weight, x): ...", 0, "is given (x, weight), in that order"),
        ("def run(*given, block=1): ...", 0, ""),
        ("class run: ...", 0, "run is a class"),
        ("def run(x, weight)", 2, "cannot parse it, at line 1: expected ':'"),
        ("from torch import matmul as run", 0, ""),
    ],
)
def test_check_finds_what_would_not_load(code, exit_code, words):
    Path("k.py").write_text(code)
    done = in_process("check", write_problem("problem"), "--solution", "k.py", expect=exit_code)
    assert words in " ".join(done.stderr.split()) and bool(done.stderr) == bool(words)


def test_check_finds_a_module_that_a_solution_json_leaves_out():
    Path("b.py").write_text(VALUE)
    listing = write_solution("s.json", {"kernel.py": f"import a\n{RUN}", "a.py": "import b"})
    done = in_process("check", write_problem("problem"), "--solution", listing, expect=2)
    assert "b.py is not among its sources" in done.stderr


def test_a_stale_reference_file_is_named_once_for_a_tree():
    for name in "abc":
        (write_problem(f"tree/{name}") / "reference.py").write_text(MATMUL + "# edited")
    (write_problem("tree/d") / "reference.py").write_text(MATMUL + "\n", newline="\r\n")
    (line,) = in_process("check", "tree", expect=0).stderr.splitlines()
    assert line.startswith("warning: tree/a and 2 more: reference.py is not used")


def test_run_warns_before_it_tries_a_file_on_the_whole_suite():
    Path("k.py").write_text(RUN)
    stopped_early = ["--solution", "k.py::run", "--bundle", "one.zip", "--device", "cpu"]
    assert "whole built-in suite" in in_process("run", *stopped_early, expect=2).stderr


def test_pack_takes_a_python_file_or_a_bundle(bundle, evaluation):
    solution = load("d/k.py::run", {"d/k.py": f"from .a import VALUE\n{RUN}", "d/a.py": VALUE})
    packed = Solution.model_validate_json(pack_solution(Path("d/k.py")))
    assert packed.files == solution.files and "B200" in packed.spec.target_hardware
    assert Solution.model_validate_json(pack_solution(bundle)) == evaluation.solution


def test_pack_replaces_an_earlier_pack_but_never_its_input():
    Path("k.py").write_text(RUN)
    pack = ["problems", "pack", "k.py", "-o", "s.json"]
    in_process(*pack, expect=0)
    in_process(*pack, expect=0)
    in_process(*pack, "--name", "other", "--force", expect=0)
    in_process("problems", "pack", "s.json", "--name", "third", "-o", "s.json", "--force", expect=2)
    assert Solution.model_validate_json(Path("s.json").read_text()).name == "other"
