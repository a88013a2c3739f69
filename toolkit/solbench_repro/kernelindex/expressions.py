"""Axis expressions: Python's arithmetic on numbers and names, and nothing else."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from solbench_repro.kernelindex.scalars import MAX_SAFE_INTEGER

MAX_LENGTH = 500
_MAX_BITS = 128

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Name, ast.Load, *_OPERATORS)


def parse_expression(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the expression is over {MAX_LENGTH} characters. Split it into axes.")
    advice = "Use numbers, axis names, parentheses and + - * / // % **."
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise ValueError(f"{text!r} is not an expression. {advice}") from None
    for node in ast.walk(tree):
        is_number = isinstance(node, ast.Constant) and type(node.value) in (int, float)
        if not (is_number or isinstance(node, _SYNTAX)):
            raise ValueError(f"{text!r} is more than arithmetic. {advice}")
    return tree


def evaluate_expression(text: str, axes: Mapping[str, int]) -> int:
    try:
        value = _evaluate(parse_expression(text), axes)
    except KeyError as error:
        raise ValueError(
            f"{text!r} uses {error.args[0]}, which has no value yet. "
            "Mend its spelling, give it in the workload, or declare it earlier."
        ) from None
    except ZeroDivisionError:
        raise ValueError(f"{text!r} divides by zero. Change the axes or the expression.") from None
    except OverflowError:
        raise ValueError(f"{text!r} is too large for an axis. Make it smaller.") from None
    if value != int(value):
        raise ValueError(f"{text!r} gives {value}, not a whole number. Use // to round down.")
    if abs(value) > MAX_SAFE_INTEGER:
        raise ValueError(f"{text!r} is too large for an axis. Make it smaller.")
    return int(value)


def _evaluate(node: ast.expr, axes: Mapping[str, int]) -> float:
    value: Any
    if isinstance(node, ast.Name):
        value = axes[node.id]
    elif isinstance(node, ast.UnaryOp):
        value = _OPERATORS[type(node.op)](_evaluate(node.operand, axes))
    elif isinstance(node, ast.BinOp):
        left, right = _evaluate(node.left, axes), _evaluate(node.right, axes)
        # Refused before it is computed: 9**9**9 would take hours.
        if isinstance(node.op, ast.Pow) and abs(left) >= 2 and right > _MAX_BITS:
            raise OverflowError
        value = _OPERATORS[type(node.op)](left, right)
    else:
        value = ast.literal_eval(node)
    if isinstance(value, complex):
        raise ValueError("a root of a negative number is no axis. Change the expression.")
    if not abs(value) < 2**_MAX_BITS:
        raise OverflowError
    real: float = value
    return real
