"""A KernelBench problem: `Model`, `get_init_inputs` and `get_inputs`. And its solutions' files."""

import ast
import re
from dataclasses import replace
from pathlib import Path

from solbench_repro.choices import Dtype
from solbench_repro.problem.readers.adapted import DRAW, REFERENCE, SETTINGS, AdaptedProblem

TAG = "kernelbench"
PROBLEM_NAMES = {"Model", "get_init_inputs", "get_inputs"}
SOLUTION_CLASS = "ModelNew"
TIMING_CAVEAT = "the timing is this protocol's, not KernelBench's"
CAVEAT = f"weights are fixed by seed 42, and {TIMING_CAVEAT}"

_DTYPES = {
    Dtype.FP32: ("float32", 1e-4),
    Dtype.FP16: ("float16", 1e-2),
    Dtype.BF16: ("bfloat16", 1e-2),
}
RULES = {f"kernelbench-{dtype}-v{version}": dtype for dtype in _DTYPES for version in (1, 2)}
_GENERATED = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel\.py")
_NUMBERED = re.compile(r"(\d+)_.*\.py")
_LEVEL = re.compile(r"level_?(\d+)")
# KernelBench casts integers too, and so cannot run its own problems that call these.
_TAKES_INDICES = re.compile(r"\.(cross_entropy|CrossEntropyLoss|nll_loss|NLLLoss|[eE]mbedding)\(")
# The meta device steps through these in Python, which takes longer than computing them.
_RECURRENT = re.compile(r"\bnn\.(LSTM|GRU|RNN)\(")
_WEIGHTLESS = re.compile(
    r"super(\(.*\)\.__init__)?|(torch\.)?nn\.(\w*Pool\dd|\w+Loss|(Leaky)?ReLU|[GS]?ELU|Sigmoid|Tanh"
    r"|(Log)?Softmax|Hard\w+|Mish|SiLU|Softplus|Dropout)"
)
# Format 2 hashed this text, so its bundles match a new run of their file only while it stays.
_ADAPTER = """\
import torch as _solbench_torch

_solbench_dtype = _solbench_torch.{dtype}
_solbench_models = {{}}


def {SETTINGS}():
    return {{"workloads": [{{}}], "tolerance": {bound}}}


def _solbench_cast(values, device):
    def cast(tensor):
        is_index = {takes_indices} and not tensor.is_floating_point()
        return tensor.to(device, tensor.dtype if is_index else _solbench_dtype)

    return [cast(value) if _solbench_torch.is_tensor(value) else value for value in values]


def {DRAW}(axes, device):
    import inspect

    with _solbench_torch.device(device):
        values = _solbench_cast(get_inputs(), device)
    _, *names = inspect.getfullargspec(Model.forward).args
    return dict(zip(names + [f"input{{n}}" for n in range(len(values))], values))


def _solbench_wrap(entry, device):
    if not isinstance(entry, type):
        return entry
    torch = _solbench_torch
    # Weights are never copied. They are equal because each constructor draws them alike.
    with torch.no_grad(), torch.device("meta" if device.type == "meta" else "cpu"):
        torch.manual_seed(42)
        arguments = _solbench_cast(get_init_inputs(), device)
        torch.manual_seed(42)
        model = entry(*arguments)
    return torch.no_grad()(model.to(device, _solbench_dtype).__call__)


def {REFERENCE}(*arguments):
    device = next(filter(_solbench_torch.is_tensor, arguments)).device
    if device not in _solbench_models:
        _solbench_models[device] = _solbench_wrap(Model, device)
    return _solbench_models[device](*arguments)
"""
# Version 2 is version 1, and then this.
_KEEPS_INTEGERS = f"""

def _solbench_cast(values, device):
    def cast(tensor):
        return tensor.to(device, _solbench_dtype if tensor.is_floating_point() else tensor.dtype)

    return [cast(value) if _solbench_torch.is_tensor(value) else value for value in values]


def {SETTINGS}(first={SETTINGS}):
    tensors = filter(_solbench_torch.is_tensor, get_init_inputs())
    return first() | dict(holds_integers=not all(it.is_floating_point() for it in tensors))
"""


def adapt(path: Path, code: str, dtype: Dtype | None) -> AdaptedProblem:
    dtype = dtype or Dtype.FP32
    fields = {
        "description": f"A KernelBench problem in {dtype}. Its {CAVEAT}.",
        "tags": [TAG, str(dtype)],
        "solution_wrapper": "_solbench_wrap",
    }
    meta_first = not _RECURRENT.search(code)
    rules = f"kernelbench-{dtype}-v{1 if _TAKES_INDICES.search(code) else 2}"
    return AdaptedProblem(
        path.name, path.stem, code, rules, adapter(code, rules), fields, meta_first
    )


def caveat_for(code: str | None) -> str:
    """It speaks of weights unless the code shows that nothing in the model can make any."""
    try:
        tree = ast.parse(code or "")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return CAVEAT
    makers = (
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and node.name in ("__init__", "get_init_inputs")
    )
    calls = (it.func for maker in makers for it in ast.walk(maker) if isinstance(it, ast.Call))
    bases = re.findall(r"(?m)^class \w+\((.*)\)", code or "")
    is_plain = bases and all(base.endswith("nn.Module") for base in bases)
    has_none = is_plain and all(_WEIGHTLESS.fullmatch(ast.unparse(call)) for call in calls)
    return TIMING_CAVEAT if has_none else CAVEAT


def first_rules(rules: str) -> str:
    """Those of version 1, which cast integers and masks too."""
    return rules.replace("-v2", "-v1") if rules in RULES else rules


def with_first_rules(source: AdaptedProblem) -> AdaptedProblem:
    """Both versions run a problem without integers or masks alike, so it keeps its digest."""
    if (rules := first_rules(source.rules)) == source.rules:
        return source
    return replace(source, rules=rules, adapter=adapter(source.source, rules))


def float_of(rules: str) -> str:
    return _DTYPES[RULES[rules]][0]


def adapter(code: str, rules: str) -> str:
    name, bound = _DTYPES[RULES[rules]]
    first = _ADAPTER.format(
        dtype=name,
        bound=bound,
        takes_indices=bool(_TAKES_INDICES.search(code)),
        SETTINGS=SETTINGS,
        DRAW=DRAW,
        REFERENCE=REFERENCE,
    )
    return first if rules == first_rules(rules) else first + _KEEPS_INTEGERS


def solutions_in(folder: Path, problem: Path) -> list[Path] | None:
    """Those for `problem`. None if the folder is not one of solutions to many problems."""
    files = sorted([*folder.glob("*.py"), *folder.glob("level*/*.py")])
    level, number, _ = _place(problem)
    places = {file: place for file in files if (place := _place(file))[1] is not None}
    if number is None or not places:
        return None
    return [
        file
        for file, (its_level, its_number, _) in places.items()
        if its_number == number and (its_level == level or None in (level, its_level))
    ]


def solution_name(file: Path, problem: str) -> str | None:
    """After its folder, if it is named after the problem: a run's solutions then share a name."""
    _, number, sample = _place(file)
    if not (_GENERATED.match(file.name) or problem.startswith(f"{number}_")):
        return None
    folder = file.absolute().parent
    name = folder.parent.name if _LEVEL.fullmatch(folder.name) else folder.name
    # A run of one sample keeps the folder's name.
    is_one_of_several = sample or (
        _GENERATED.match(file.name) and any(folder.glob("level_*_sample_[1-9]*_kernel.py"))
    )
    return f"{name}.sample_{sample}" if is_one_of_several else name


def _place(file: Path) -> tuple[int | None, int | None, int]:
    """The level, the problem's number and the sample, as far as its path tells."""
    name = file.name.partition("::")[0]
    if generated := _GENERATED.fullmatch(name):
        return int(generated[1]), int(generated[2]), int(generated[3])
    level, number = _LEVEL.fullmatch(file.absolute().parent.name), _NUMBERED.fullmatch(name)
    return int(level[1]) if level else None, int(number[1]) if number else None, 0
