"""Reads exported LaTeX as TeX does, whatever its spacing, line breaks and comments."""

import re
from bisect import bisect_left
from functools import lru_cache

from solbench_repro.publish.escaping import latex
from solbench_repro.publish.macros import PREAMBLE
from solbench_repro.publish.table_checks.rows import FoundSheet, LayoutError, Row, squeezed
from solbench_repro.publish.typesetting import LATEX_SHRINKING, LATEX_SPACING

# A comment takes the end of its line along. This stands for it, so that lines can be counted.
_COMMENT = "\0"
_TOKEN = re.compile(r"[\s\0]*(\\[a-zA-Z]+|\\.|[^\s\0]|\Z)", re.DOTALL)
_PLACEMENTS = frozenset("htbpH!")
_COLUMN_TYPES = re.compile(r"(?:[lr ]|@\{\\hspace\{[\d.]+em\}\})+")


def read_latex(text: str) -> list[FoundSheet]:
    source, sheets = _Source(text), list[FoundSheet]()
    while source.peek():
        source.take(r"\clearpage")
        source.expect(r"\begin{table")
        end = r"\end{table*}" if source.take("*") else r"\end{table}"
        source.expect("}")
        if source.take("["):
            while source.peek() in _PLACEMENTS:
                source.take(source.peek())
            source.expect("]")
            _read_boxed(source, sheets)
        else:
            sheets.append(_read_bare(source))
        source.expect(end)
    return sheets


def read_macros(text: str) -> list[Row]:
    """Each with its key and its value."""
    source, rows = _Source(text), []
    source.expect("\n".join(PREAMBLE))
    while source.peek():
        source.expect(r"\solbenchset")
        rows.append(Row(source.line, [source.group(), source.group()]))
    return rows


class _Source:
    def __init__(self, text: str):
        self._text = _without_comments(text)
        self._line_ends = [it.start() for it in re.finditer(r"[\n\0]", self._text)]
        self._place = 0

    @property
    def line(self) -> int:
        """Of what comes next."""
        return 1 + bisect_left(self._line_ends, self._next().start(1))

    def peek(self) -> str:
        return self._next()[1]

    def take(self, literal: str) -> bool:
        start = self._place
        for token in _tokens(literal):
            if self._advance() != token:
                self._place = start
                return False
        return True

    def expect(self, literal: str) -> None:
        if not self.take(literal):
            rest = self._text[self._next().start(1) :]
            raise LayoutError(self.line, re.split(r"[\n\0]", rest)[0], squeezed(literal))

    def group(self) -> str:
        self.expect("{")
        text = self.until("}")
        self.expect("}")
        return text

    def until(self, *ends: str) -> str:
        """Up to one of them that stands in no further braces."""
        start, depth = self._place, 0
        while (token := self.peek()) and (depth or token not in ends):
            depth += (token == "{") - (token == "}")
            self._advance()
        return squeezed(self._text[start : self._place].replace(_COMMENT, ""))

    def _next(self) -> re.Match[str]:
        found = _TOKEN.match(self._text, self._place)
        assert found
        return found

    def _advance(self) -> str:
        self._place = (found := self._next()).end()
        return found[1]


def _without_comments(text: str) -> str:
    text = text.replace(_COMMENT, "\N{REPLACEMENT CHARACTER}")
    return re.sub(r"(\\.)|%.*\n?[ \t]*", lambda it: it[1] or _COMMENT, text)


@lru_cache
def _tokens(literal: str) -> list[str]:
    return [*filter(None, _TOKEN.findall(_without_comments(literal)))]


def _read_boxed(source: _Source, sheets: list[FoundSheet]) -> None:
    source.expect(r"\centering")
    if not (sheets and source.take(rf"Table~\ref{{{sheets[-1].label}}}, continued.\par")):
        source.expect(r"\caption")
        sheets.append(FoundSheet(source.line, source.group()))
        source.expect(r"\label")
        sheets[-1].label = source.group()
    source.expect(LATEX_SPACING)
    source.expect(r"\sbox0{")
    _read_tabular(source, sheets[-1])
    source.expect("}")
    source.expect(LATEX_SHRINKING)


def _read_bare(source: _Source) -> FoundSheet:
    """As release 0.1.0 wrote it, which did not escape a quotation mark."""

    def escaped(text: str) -> str:
        return re.sub(r'(?<!\\)"', lambda it: latex(it[0]), text)

    source.expect(r"\centering\caption")
    _read_tabular(source, sheet := FoundSheet(source.line, escaped(source.group())))
    for row in (*sheet.headings, *sheet.rows):
        row.cells[:] = map(escaped, row.cells)
    return sheet


def _read_tabular(source: _Source, sheet: FoundSheet) -> None:
    source.expect(r"\begin{tabular}")
    if not _COLUMN_TYPES.fullmatch(types := source.group()):
        raise LayoutError(source.line, types, "only l and r")
    rows = []
    while not source.take(r"\end{tabular}"):
        if source.take(r"\hline"):
            continue
        rows.append(row := Row(source.line, []))
        while not row.cells or source.take("&"):
            row.cells.append(source.until("&", "\\\\", r"\hline", r"\end"))
        source.expect("\\\\")
    sheet.headings += rows[:1]
    sheet.rows += rows[1:]
