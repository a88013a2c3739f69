"""What can be learned from Python source without running it."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

# A syntax tree takes several hundred times the memory of its text.
MAX_SOURCE_CHARACTERS = 250_000


class Need(IntEnum):
    """How far a solution depends on an import."""

    REQUIRED = 0
    OPTIONAL = 1
    """It is under a condition, or has a fallback."""
    SCRIPT = 2
    """It is reached only when the file is run as a script."""


class Import(NamedTuple):
    level: int
    dotted: str
    need: Need


class Signature(NamedTuple):
    positional: list[str]
    required: list[str]
    """The positional ones that have no default."""
    required_keywords: list[str]
    takes_more: bool
    written: str

    def takes(self, count: int, *keywords: str) -> bool:
        """So many arguments by position, and then these by name."""
        unfilled = {*self.required[count:], *self.required_keywords} - {*keywords}
        return not unfilled and (self.takes_more or count <= len(self.positional))


def signature_of(source: str, function: str) -> Signature | None:
    """Of a plain top-level function."""
    if not (found := _functions(source).get(function)):
        return None
    given = found.args
    names = [parameter.arg for parameter in (*given.posonlyargs, *given.args)]
    keywords = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    return Signature(
        names,
        names[: len(names) - len(given.defaults)],
        [parameter.arg for parameter, default in keywords if default is None],
        given.vararg is not None,
        ast.unparse(given),
    )


def literal_defaults(source: str, function: str) -> dict[str, object]:
    """Of a plain top-level function's parameters."""
    if not (found := _functions(source).get(function)):
        return {}
    given, defaults = found.args, {}
    positional = zip(given.args[::-1], given.defaults[::-1], strict=False)
    for parameter, default in (*positional, *zip(given.kwonlyargs, given.kw_defaults, strict=True)):
        if default is not None:
            with suppress(ValueError):
                defaults[parameter.arg] = ast.literal_eval(default)
    return defaults


def top_level_functions(source: str) -> dict[str, list[str]]:
    """Each plain top-level function's positional parameters, by its name."""
    return {
        name: [parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args)]
        for name, node in _functions(source).items()
    }


def top_level_names(source: str) -> set[str]:
    """All that it defines, assigns or imports outside its functions and classes."""
    names, nodes = set(), list[ast.AST](_parse(source).body)
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            nodes.extend(ast.iter_child_nodes(node))
    return names


def docstring(source: str) -> str | None:
    return ast.get_docstring(_parse(source))


def is_class(source: str, name: str) -> bool:
    return any(isinstance(node, ast.ClassDef) and node.name == name for node in _parse(source).body)


def syntax_error(source: str) -> str | None:
    try:
        _parse(source)
    except ValueError as error:
        cause = error.__context__
        return f"line {cause.lineno}: {cause.msg}" if isinstance(cause, SyntaxError) else None
    return None


def file_names(source: str, suffixes: tuple[str, ...]) -> list[str]:
    """The strings in it that could name such a file. Empty for broken code."""
    try:
        nodes = [node for node, need in _needs(_parse(source), None) if need < Need.SCRIPT]
    except ValueError:
        return []
    texts = (node.value for node in nodes if isinstance(node, ast.Constant))
    names = (text for text in texts if isinstance(text, str) and text.endswith(suffixes))
    # A leading slash is what is left of f"{here}/kernel.cu".
    return [name.lstrip("/") for name in names if re.fullmatch(r"[\w./ -]{0,200}\w\.\w+", name)]


def imports(source: str, *, certain: bool = False) -> list[tuple[int, str]]:
    """Each as its leading dots and a dotted name, whose end may be no module.

    Empty for broken code.
    """
    try:
        tree = _parse(source)
    except ValueError:
        return []
    return [it for node in (tree.body if certain else ast.walk(tree)) for it in _imported(node)]


def graded_imports(source: str, called: Collection[str] | None = None) -> list[Import]:
    """`called` are the functions that may be called from outside. By default, all are."""
    try:
        tree = _parse(source)
    except ValueError:
        return []
    # Expressions are most of a library's nodes, and matter only for which functions are used.
    nodes = _graded(tree, Need.REQUIRED, ast.expr) if called is None else _needs(tree, called)
    return [Import(*it, need) for node, need in nodes for it in _imported(node)]


def _imported(node: ast.AST) -> list[tuple[int, str]]:
    if isinstance(node, ast.ImportFrom):
        prefix = f"{node.module}." if node.module else ""
        return [(node.level, prefix + alias.name) for alias in node.names]
    return [(0, alias.name) for alias in node.names] if isinstance(node, ast.Import) else []


def _needs(tree: ast.Module, called: Collection[str] | None) -> list[tuple[ast.AST, Need]]:
    """Every node. A function that only the script's part uses, as `main`, belongs to that part."""
    waiting = {
        node.name: node
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and not node.decorator_list
        if called is not None and node.name not in called
    }
    rest = [node for node in tree.body if node not in waiting.values()]
    graded = [it for node in rest for it in _graded(node, Need.REQUIRED)]
    for most, given in ((Need.OPTIONAL, Need.REQUIRED), (Need.SCRIPT, Need.SCRIPT)):
        for node, need in graded:
            if need <= most and isinstance(node, ast.Name) and node.id in waiting:
                graded += _graded(waiting.pop(node.id), given)
    return graded + [it for node in waiting.values() for it in _graded(node, Need.REQUIRED)]


def _graded(top: ast.AST, need: Need, *skipped: type[ast.AST]) -> Iterator[tuple[ast.AST, Need]]:
    pending = [(top, need)]
    for node, own in pending:
        yield node, own
        script = node.body if isinstance(node, ast.If) and _tests_for_script(node.test) else []
        guarded = _guarded(node)
        for child in (it for it in ast.iter_child_nodes(node) if not isinstance(it, skipped)):
            inner = Need.OPTIONAL if child in guarded else Need.REQUIRED
            pending.append((child, Need.SCRIPT if child in script else max(own, inner)))


def _tests_for_script(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp):
        return isinstance(test.op, ast.And) and any(map(_tests_for_script, test.values))
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq)):
        return False
    sides = (test.left, *test.comparators)
    return {getattr(it, "id", None) or getattr(it, "value", None) for it in sides} == {
        "__name__",
        "__main__",
    }


def _guarded(node: ast.AST) -> list[ast.AST]:
    """Its parts that the code can do without."""
    if isinstance(node, ast.If):
        return [*node.body, *node.orelse]
    if isinstance(node, ast.Try) and any(
        (handler.type is None or _names_import_error(handler.type))
        and not isinstance(handler.body[-1], ast.Raise)
        for handler in node.handlers
    ):
        return [*node.body, *node.handlers, *node.orelse]
    if isinstance(node, ast.With) and any(map(_names_import_error, node.items)):
        return [*node.body]
    return []


def _names_import_error(node: ast.AST) -> bool:
    caught = ("ImportError", "ModuleNotFoundError", "Exception", "BaseException")
    return any(isinstance(it, ast.Name) and it.id in caught for it in ast.walk(node))


def returns_value(source: str, function: str) -> bool:
    found = _functions(source).get(function)
    nodes: list[ast.AST] = [*found.body] if found else []
    for node in nodes:
        if not isinstance(node, ast.FunctionDef):
            nodes.extend(ast.iter_child_nodes(node))
    return any(isinstance(node, ast.Return) and node.value for node in nodes)


def certain_imports(source: str) -> set[str]:
    """The modules that it imports with no condition and no fallback. Empty for broken code."""
    return {name for level, name in imports(source, certain=True) if not level}


def _functions(source: str) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in _parse(source).body if isinstance(node, ast.FunctionDef)}


def _parse(source: str) -> ast.Module:
    if len(source) > MAX_SOURCE_CHARACTERS:
        raise ValueError(f"the code is over {MAX_SOURCE_CHARACTERS:,} characters. Shorten it.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno} of the code: {error.msg}. Mend it.") from None
    except (MemoryError, RecursionError):
        raise ValueError("the code is nested too deeply for Python. Flatten it.") from None
