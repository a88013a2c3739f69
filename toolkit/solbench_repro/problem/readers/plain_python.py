"""A problem as one Python file: `reference`, `inputs` and `WORKLOADS`."""

import re
from dataclasses import replace
from pathlib import Path

from solbench_repro.choices import Pass
from solbench_repro.errors import InputError
from solbench_repro.problem.local_imports import gather_modules
from solbench_repro.problem.python_source import docstring, imports, signature_of, top_level_names
from solbench_repro.problem.readers.adapted import DRAW, REFERENCE, SETTINGS, AdaptedProblem
from solbench_repro.problem.user_files import UserFolder, refuse_private_key

NEEDED = {
    "reference": "`reference(...)`, which returns the right outputs",
    "inputs": "`inputs(**axes)`, which returns one call's arguments",
    "WORKLOADS": "`WORKLOADS`, a list of dicts of axes",
}
RULES = "plain-v1"
# Format 2 hashed this text, so its bundles match a new run of their file only while it stays.
ADAPTER = f"""\
{REFERENCE} = reference


def {SETTINGS}():
    optional = {{name.lower(): globals().get(name) for name in ("TOLERANCE", "WORK")}}
    return {{"workloads": WORKLOADS, **optional}}


def {DRAW}(axes, device):
    import collections.abc

    import numpy
    import torch

    def placed(value):
        if torch.is_tensor(value):
            return value.to(device)
        return value.item() if isinstance(value, numpy.generic) else value

    with torch.device(device):
        made = inputs(**{{name: axes[name] for name in WORKLOADS[0]}})
        made = tuple(made) if isinstance(made, (tuple, list, collections.abc.Iterator)) else made
    if isinstance(made, dict):
        named = _solbench_named((), made)
    else:
        named = _solbench_named(made if isinstance(made, tuple) else (made,), {{}})
    return {{name: placed(value) for name, value in named.items()}}


def _solbench_named(values, keywords):
    import inspect

    import torch

    function = reference
    if isinstance(function, type):
        raise TypeError("reference is a class. Make it a function, or an instance.")
    if isinstance(function, torch.nn.Module):
        if [*function.parameters(), *function.buffers()]:
            raise TypeError(
                "reference holds weights, which no solution could know. Pass them in from "
                "inputs(), or write the problem as KernelBench does."
            )
        function = function.forward
    try:
        signature = inspect.signature(function)
    except ValueError:  # One of torch's own operators.
        signature = inspect.signature(lambda *values: None)
    try:
        bound = signature.bind(*values, **keywords)
    except TypeError as error:
        words = f"What inputs() returns does not fit reference{{signature}}: {{error}}."
        raise TypeError(words) from None
    if bound.kwargs:
        raise TypeError(
            f"Inputs are passed by position, which reference{{signature}} does not allow for "
            f"{{', '.join(bound.kwargs)}}. Make those that inputs() gives its first parameters."
        )
    names = [it.name for it in signature.parameters.values() if it.kind < it.VAR_POSITIONAL]
    names += [f"input{{n}}" for n in range(len(names), len(bound.args))]
    return dict(zip(names, bound.args))
"""
GENERAL_RULES = "plain-v2"
"""For a file that the first rules cannot state."""
_GENERAL_ADAPTER = f"""\
from solbench_sandbox.shared.plain_problems import PlainProblem as _solbench_Problem

_solbench_problem = _solbench_Problem(globals())
{SETTINGS} = _solbench_problem.settings
{DRAW} = _solbench_problem.draw
{REFERENCE} = _solbench_problem.reference
if callable(globals().get("check")):
    check = _solbench_problem.checking(check)
"""
ADAPTERS = {RULES: ADAPTER, GENERAL_RULES: _GENERAL_ADAPTER}
_LIKE_A_SETTING = {"TOLERANCE": r"(?i)[ar]?tol|toleranc\w*", "WORK": r"(?i)work|flops"}


def adapt(path: Path, code: str) -> AdaptedProblem:
    if (check := signature_of(code, "check")) and not (check.takes(3) or check.takes(3, "history")):
        raise InputError(
            f"{path}: `check` is taken for the problem's own check, and so must take "
            "(inputs, actual, expected). If it is something else, rename it."
        )
    fields = {
        "description": docstring(code),
        "check_entrypoint": check and "check",
        "reference_modules": _modules_beside(path),
    }
    given = {name: value for name, value in fields.items() if value}
    return AdaptedProblem(path.name, path.stem, code, RULES, ADAPTER, given, findings=_unread(code))


def generalised(source: AdaptedProblem) -> AdaptedProblem:
    return replace(source, rules=GENERAL_RULES, adapter=_GENERAL_ADAPTER)


def for_passes(source: AdaptedProblem, passes: Pass | None) -> AdaptedProblem:
    """With a backward pass it is another problem, whose outputs include the gradients."""
    if passes in (None, Pass.FORWARD):
        return source
    if source.rules not in ADAPTERS:
        raise InputError(
            f"--pass {passes} needs a problem in plain Python, which {source.file_name} is not. "
            "Write it as one, or drop --pass."
        )
    if "check_entrypoint" in source.fields:
        raise InputError(
            f"{source.name} has its own check, which would leave the gradients unchecked. Give it "
            "a TOLERANCE in place of `check`, or drop --pass."
        )
    fields = source.fields | {"passes": str(passes)}
    return replace(generalised(source), name=name_for(source.name, passes), fields=fields)


def name_for(name: str, passes: Pass | None) -> str:
    return name if passes in (None, Pass.FORWARD) else f"{name}-{passes}"


def _modules_beside(path: Path) -> dict[str, str]:
    found = gather_modules(path, UserFolder(path.parent), (*NEEDED, "check"))
    modules = {
        name: text
        for name, text in sorted(found.files.items())
        if name != found.entry and name.endswith(".py")
    }
    for name, text in modules.items():
        refuse_private_key(text, f"{path}: {name}")
    # The package around a file is of no use to it unless it imports from there.
    return modules if _imports_any(found.files[found.entry], modules) else {}


def _imports_any(code: str, modules: dict[str, str]) -> bool:
    tops = {name.removesuffix(".py").partition("/")[0] for name in modules}
    return any(dotted.partition(".")[0] in tops for _, dotted in imports(code))


def _unread(code: str) -> list[str]:
    """Settings that are not applied, and names that look as if they were meant to be one."""
    names = top_level_names(code)
    is_replaced = "TOLERANCE" in names and signature_of(code, "check") is not None
    replaced = ["`check` judges in place of TOLERANCE's bounds"] if is_replaced else []
    return replaced + [
        f"{name} is not read as the problem's {setting}"
        for setting, pattern in _LIKE_A_SETTING.items()
        for name in sorted(names)
        if setting not in names and re.fullmatch(pattern, name)
    ]
