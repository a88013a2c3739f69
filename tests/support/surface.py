"""What the user docs show of the API and the commands, as lines of text.

A type that no public module names is found by the way to it, as in `bundle.Bundle > predicate` or
`profiling.profile > return`, so it may move or change its name. To pin a release, run on its code:

    python -P tests/support/surface.py > tests/surface/VERSION.txt
"""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import sys
import textwrap
import typing
from collections import ChainMap
from functools import cache, cached_property
from inspect import Parameter
from pathlib import Path

import typer
from pydantic import BaseModel

import solbench_repro
from solbench_repro.cli import app

# The classes that a program builds itself. Of all others, it only reads what it is given.
BUILT = re.compile(r"problem\.(?!Problem).*|.*(Options|Limits|Credit|Report|Reporter)")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def read(path):
    """Pairs of a heading and a line under it. A heading alone has the line ""."""
    heading = None
    for line in path.read_text().splitlines():
        if not line.startswith(" "):
            heading = line
            yield heading, ""
        elif line.startswith("  has "):
            yield from ((heading, f"has {name}") for name in line.split()[1:])
        else:
            yield heading, line.strip()


def breach(heading, line):
    """What today's code offers instead, or None if it keeps the line."""
    if heading.startswith("solbench-repro"):
        command = commands(app).get(heading)
        return command_breach(command, line) if command else "it is gone"
    found = resolve(heading)
    if not found:
        return "it is gone"
    if not line or any(line in facts(one) for one in found):
        return None
    name, bracket, _ = line.partition("(")
    now = [fact for one in found for fact in facts(one) if bracket and fact.startswith(f"{name}(")]
    if any(accepts(fact[len(name) :], line[len(name) :]) for fact in now):
        return None
    return f"it is now {now[0]}" if now else "it is gone or has changed"


# Signatures


def spelled(value):
    """A default, without the addresses and the fields that `repr` would show."""
    if isinstance(value, enum.Enum):
        return repr(value.value)
    if dataclasses.is_dataclass(value) or isinstance(value, BaseModel):
        return "'<default>'" if value == type(value)() else repr(repr(value))
    if isinstance(value, set | frozenset):
        return repr(sorted(map(str, value)))
    if callable(value) or is_ours(type(value)):
        return "'<default>'"
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    return repr(str(value) if isinstance(value, Path) else value)


def signature(function):
    if inspect.isclass(function) and issubclass(function, BaseModel):
        words = [
            (field.alias or name)
            + (
                ""
                if field.is_required()
                else f"={spelled(field.get_default(call_default_factory=True))}"
            )
            for name, field in function.model_fields.items()
        ]
        return f"(*, {', '.join(words)})"
    factories = {}
    if dataclasses.is_dataclass(function):
        factories = {field.name: field.default_factory for field in dataclasses.fields(function)}
    words = []
    for one in inspect.signature(function).parameters.values():
        if one.kind is one.KEYWORD_ONLY and not any(re.match(r"\*(?!\*)", w) for w in words):
            words.append("*")
        if one.kind is one.POSITIONAL_ONLY and "/" in words:
            words.remove("/")
        word = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "") + one.name
        if callable(factory := factories.get(one.name)):
            word += f"={spelled(factory())}"
        elif one.default is not one.empty:
            word += f"={spelled(one.default)}"
        words += [word, "/"] if one.kind is one.POSITIONAL_ONLY else [word]
    return f"({', '.join(words)})"


def accepts(new, old):
    """Whether every call that suits the old signature means the same to the new one."""
    before, after = (inspect.signature(eval(f"lambda {s[1:-1]}: 0")).parameters for s in (old, new))
    order = [name for name, one in before.items() if one.kind in POSITIONAL]
    added = [one for name, one in after.items() if name not in before]
    return (
        list(after)[: len(order)] == order
        and all(after.get(name) == one for name, one in before.items())
        and all(one.default is not one.empty or one.kind in VARIADIC for one in added)
    )


# Functions and classes


def is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.startswith("solbench_repro.")


def members(kind):
    """The public attributes that our own classes declare: None for a plain field."""
    found = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        found |= dict.fromkeys(inspect.get_annotations(base))
        found |= vars(base)
        if "__init__" in vars(base) and not dataclasses.is_dataclass(base):
            found |= dict.fromkeys(assigned(base))
    return {name: one for name, one in found.items() if not re.match("_|model_config", name)}


def assigned(kind):
    return re.findall(r"self\.(\w+)(?=[^=\n(]* = )", inspect.getsource(kind.__init__))


def is_method(member):
    return inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)


@cache
def facts(thing):
    if not inspect.isclass(thing):
        return [signature(thing)]
    if issubclass(thing, enum.Enum):
        return [f"{name} = {one.value!r}" for name, one in thing.__members__.items()]
    if issubclass(thing, Exception):
        bases = [f"is a {base.__name__}" for base in thing.__mro__[1:-2]]
        return [*bases, f"exits {thing.exit_code}", *(f"has {name}" for name in members(thing))]
    lines = [signature(thing)]
    for name, member in members(thing).items():
        lines.append(name + signature(getattr(thing, name)) if is_method(member) else f"has {name}")
    return lines


@cache
def classes_by_name():
    """For annotations that name what is imported only under TYPE_CHECKING."""
    loaded = [module for name, module in sys.modules.items() if name.startswith("solbench_repro")]
    return {name: one for module in loaded for name, one in vars(module).items() if is_ours(one)}


def hints(thing):
    names = ChainMap(vars(sys.modules[thing.__module__]), classes_by_name())
    return typing.get_type_hints(thing, localns=names)


def classes_in(hint):
    if isinstance(hint, list | tuple):
        return [kind for one in hint for kind in classes_in(one)]
    origin = typing.get_origin(hint)
    if origin is typing.Literal:
        return classes_in([type(value) for value in typing.get_args(hint)])
    return (
        [hint] if is_ours(hint) else classes_in([origin, *typing.get_args(hint)] if origin else [])
    )


@cache
def ways(thing):
    """The classes and methods that are one step from `thing`, by the name of the step."""
    if not inspect.isclass(thing):
        return {name: classes_in(hint) for name, hint in hints(thing).items()}
    if issubclass(thing, enum.Enum | Exception):
        return {}
    if issubclass(thing, BaseModel):
        fields = {name: field.annotation for name, field in thing.model_fields.items()}
    else:
        fields = hints(thing)
    found = {}
    for name, member in members(thing).items():
        if is_method(member):
            found[name] = [getattr(member, "__func__", member)]
        elif isinstance(member, property | cached_property):
            found[name] = ways(getattr(member, "fget", None) or member.func).get("return", [])
        else:
            found[name] = classes_in(fields.get(name))
    return found


@cache
def resolve(heading):
    name, *steps = heading.split(" > ")
    try:
        found = [pkgutil.resolve_name(f"solbench_repro.{name}")]
    except (ImportError, AttributeError):
        return []
    for step in steps:
        found = [target for one in found for target in ways(one).get(step, [])]
    return found


# Commands


@cache
def commands(typer_app):
    found, waiting = {}, [("solbench-repro", typer.main.get_command(typer_app))]
    for name, command in waiting:
        found[name] = command
        waiting += [(f"{name} {sub}", one) for sub, one in getattr(command, "commands", {}).items()]
    return found


def parameter_facts(command):
    """Each as its spellings, the values that it takes if they are few, and all the rest."""
    position = 0
    if names := command.context_settings.get("help_option_names"):
        yield names, [], "flag"
    for one in command.params:
        names = [*one.opts, *(f"not:{name}" for name in one.secondary_opts)]
        if one.param_type_name == "argument":
            position += 1
            names = [f"#{position}"]
        declared = inspect.signature(command.callback).parameters.get(one.name)
        kind = declared.annotation if declared else bool
        while typing.get_args(kind):
            kind = typing.get_args(kind)[0]
        choices = [member.value for member in kind] if issubclass(kind, enum.Enum) else []
        words = ["choice" if choices else "flag" if kind is bool else kind.__name__]
        words += ["many"] * (one.multiple or one.nargs == -1)
        limits = {end: getattr(one, end, None) for end in ("min", "max")}
        words += [f"{end}={limit}" for end, limit in limits.items() if limit is not None]
        words += ["required" if one.required else f"default={spelled(one.default)}"]
        yield names, choices, " ".join(words)


def parameter_line(names, choices, rest):
    return f"{' '.join(names)}: {rest}" + f" of {'|'.join(choices)}" * bool(choices)


def command_breach(command, line):
    if not line:
        return None
    names, _, rest = line.partition(": ")
    rest, _, choices = rest.partition(" of ")
    for now in parameter_facts(command):
        if set(names.split()) <= set(now[0]):
            is_kept = rest == now[2] and set(choices.split("|")) <= {"", *now[1]}
            return None if is_kept else f"it is now {parameter_line(*now)}"
    return "it is gone"


# Writing a release's list


ROOT = Path(solbench_repro.__file__).parents[2]


def public_names():
    rows = re.findall(r"^\| `([a-z_.]+)` \| (.*) \|$", (ROOT / "docs/api.md").read_text(), re.M)
    for name, cell in rows:
        module = importlib.import_module(f"solbench_repro.{name}")
        offered = getattr(module, "__all__", [])
        listed = [word for word in re.findall(r"`(\w+)`", cell) if hasattr(module, word)]
        # The table names these as a whole.
        if name in ("problem", "errors"):
            listed += offered or [word for word, one in vars(module).items() if is_ours(one)]
        yield from (f"{name}.{word}" for word in dict.fromkeys(listed))


@cache
def shown_words():
    """Those that the user docs set as code."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]
    text = "".join(page.read_text() for page in pages if page.name != "architecture.md")
    return set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]*`", text, re.S))))


def shown_facts(heading, thing):
    for line in facts(thing):
        if line.startswith("("):
            is_shown = not inspect.isclass(thing) or BUILT.fullmatch(heading)
        else:
            name = re.fullmatch(r"has (\w+)|(\w+)\(.*", line)
            is_shown = not name or (name[1] or name[2]) in shown_words()
        if is_shown:
            yield line


def describe():
    waiting = [(name, *resolve(name)) for name in public_names()]
    seen = {thing for _, thing in waiting}
    for heading, thing in waiting:
        is_named = " > " not in heading
        lines = list(shown_facts(heading, thing))
        if is_named or (inspect.isclass(thing) and lines):
            names = " ".join(line[4:] for line in lines if line.startswith("has "))
            yield heading
            yield from (f"  {line}" for line in lines if not line.startswith("has "))
            yield from (f"  has {part}" for part in textwrap.wrap(names, 94))
        for step, targets in ways(thing).items():
            for target in targets if step == "return" or step in shown_words() else ():
                if target not in seen:
                    seen.add(target)
                    waiting.append((f"{heading} > {step}", target))
    for heading, command in commands(app).items():
        yield heading
        yield from (f"  {parameter_line(*one)}" for one in parameter_facts(command))


if __name__ == "__main__":
    print(*describe(), sep="\n")
