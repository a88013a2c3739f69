"""`verify --table` on the tables of earlier releases, on files saved again, and on edited ones."""

import csv
import io
import re
import textwrap
from functools import cache
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, read_results
from solbench_repro.publish.editions import CURRENT, RELEASED
from solbench_repro.publish.editions.current import Current
from solbench_repro.publish.entries import entry_of
from solbench_repro.publish.exports import export
from solbench_repro.publish.table_checks import TableCheck, check_table
from support.problems import in_process
from support.released import digests_in

TESTS = Path(__file__).parent
EXPORTS = TESTS / "exports"
FROZEN = {
    **{path: path.name for it in RELEASED for path in (EXPORTS / it.release).iterdir()},
    **{TESTS / f"formats/{it}/figures.csv": f"{it}-everything" for it in ("v1", "v2")},
    **{TESTS / "formats/v2" / it: "v2-campaign" for it in ("table.tex", "numbers.tex")},
}
# These are in the current edition. Before its words change, it needs a frozen class of its own.
KEPT = FROZEN | {
    **{path: path.name for path in (EXPORTS / "0.3.0").iterdir()},
    **{TESTS / "formats/v3" / it: "v3-campaign" for it in ("table.tex", "numbers.tex")},
    TESTS / "formats/v3/figures.csv": "v3-everything",
}
FITS = TableCheck([], [])
MAIN, WORKLOADS = "0.2.0/paper-pytorch", "0.2.0/v2-campaign.csv"
TABLE, NUMBERS = f"{MAIN}.tex", f"{MAIN}.macros.tex"


@cache
def read(path):
    return [*read_results([path], Trust.any_signer())]


def results_of(name):
    name = re.sub(r"(-reference|-pytorch)?(\..*)?$", "", Path(name).name)
    if name == "paper":
        return read(TESTS / "formats/v2/paper")
    version, _, stem = name.partition("-")
    folder = TESTS / "formats" / version
    if stem == "all":
        paths = [it for it in sorted(folder.glob("*.zip")) if "archive" not in it.name]
    elif stem == "everything":
        paths = [folder / name for name in digests_in(folder)]
    else:
        choices = folder / stem, folder / f"{stem}.zip", folder / f"thresholds/{stem}.zip"
        paths = [next(it for it in choices if it.exists())]
    return [result for path in paths for result in read(path)]


@cache
def entries_of(name):
    return [*map(entry_of, results_of(name))]


def text_of(name):
    return (EXPORTS / name).read_text("utf-8")


def checked(name, text):
    Path("table").write_bytes(text.encode())
    return check_table(Path("table"), entries_of(name))


def resaved(name, change=lambda rows: rows, **dialect):
    rows = change([*csv.reader(io.StringIO(text_of(name)))])
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def with_numbers(spell):
    def cell(text):
        return spell(float(text)) if re.fullmatch(r"[\d.]+(e-\d+)?", text) else text

    return lambda rows: [[*map(cell, row)] for row in rows]


def test_every_released_table_verifies():
    found = {path: check_table(path, entries_of(name)) for path, name in KEPT.items()}
    assert {path: check for path, check in found.items() if check != FITS} == {}


def test_they_still_do_once_all_words_and_columns_have_changed(monkeypatch):
    def changed(columns):
        first, *rest = columns.items()
        return {name: f"{heading}_new" for name, heading in (first, *reversed(rest))}

    columns = {kind: changed(columns) for kind, columns in CURRENT.columns.items()}
    columns["rerun"]["trials_ratio"] = "Ratio"
    monkeypatch.setattr(Current, "columns", columns)
    monkeypatch.setattr(Current, "words", {key: f"new {it}" for key, it in CURRENT.words.items()})
    for name in ("self_timed_reason", "self_checked_reason", "finding", "verdict"):
        monkeypatch.setattr(Current, name, lambda *_: "new")
    monkeypatch.setattr(Current, "conditions", lambda *_: ["new"])
    monkeypatch.setattr(Current, "caveats", lambda *_: {"new": "new"})
    for path, name in FROZEN.items():
        assert check_table(path, results_of(name)) == FITS
    for form in ("latex", "markdown", "csv", "macros"):
        for baseline in ("reference", None):
            new = export(results := results_of("v2-campaign"), form, baseline=baseline)
            Path("new").write_bytes(new)
            assert b"_new" in new and check_table(Path("new"), results) == FITS


def test_an_old_edition_cannot_hide_the_caveats_of_a_later_format():
    text = resaved(WORKLOADS, lambda rows: [row[:23] for row in rows])
    assert "lacks column timing." in checked(WORKLOADS, text).mismatches[0]
    bare = re.sub(r"<!--.*\n", "", text_of("0.2.0/v2-scored.md")).replace("Table:", "Problem")
    assert "could not read them" in checked("0.2.0/v2-scored.md", bare).mismatches[0]


@pytest.mark.parametrize("saver", ["libreoffice", "libreoffice-german", "prettier"])
def test_what_other_programs_saved_verifies(saver):
    checks = [check_table(it, entries_of(it.name)) for it in (EXPORTS / "saved" / saver).iterdir()]
    assert checks and all(check == FITS for check in checks)


@pytest.mark.parametrize("name", [TABLE, NUMBERS, "0.2.0/v2-all.tex", "0.1.0/v1-all.tex"])
def test_wrapped_latex_verifies(name):
    def wrapped(line):
        indent = "% " if line.startswith("%") else "  "
        whole = {"break_long_words": False, "break_on_hyphens": False}
        return textwrap.fill(line, 40, subsequent_indent=indent, **whole)

    text = "\n".join(map(wrapped, text_of(name).split("\n")))
    text = text.replace(r"\caption{", "\\caption{% ours\n  ").replace("\n", "\r\n")
    assert checked(name, f"\ufeff{text}") == FITS


@pytest.mark.parametrize("name", [f"{MAIN}.md", "0.2.0/v2-all.md", "0.1.0/v1-all.md"])
def test_reformatted_markdown_verifies(name):
    text = re.sub(r"(?m)^\| | \|$", "", text_of(name)).replace("---:", ":-----:")
    text = text.replace("**", "__").replace(". ", ".\n").replace("_add", r"\_add")
    assert checked(name, f"<!-- a\nnote -->\n{text}") == FITS


@pytest.mark.parametrize("name", [f"{MAIN}.csv", WORKLOADS])
@pytest.mark.parametrize(
    ("change", "dialect"),
    [
        (lambda rows: rows, {"quoting": csv.QUOTE_ALL}),
        (lambda rows: [rows[0], *sorted(rows[1:], reverse=True)], {"delimiter": "\t"}),
        (lambda rows: [row[::-1] for row in rows], {}),
        (lambda rows: [[*map(str.title, rows[0])], *rows[1:]], {}),
        (lambda rows: [[""] * 40, *([*row, "", ""] for row in rows), [], [""] * 40], {}),
        (lambda rows: [["sep=", ""], *rows], {"delimiter": ";"}),
        (with_numbers(lambda it: f"{it:.15G}".replace(".", ",")), {"delimiter": ";"}),
        (with_numbers(lambda it: f"{it:.14E}"), {}),
        (with_numbers(lambda it: f"{it:,.24f}"), {}),
    ],
)
def test_a_spreadsheet_verifies_as_it_is_saved(name, change, dialect):
    assert checked(name, resaved(name, change, **dialect)) == FITS


def test_lost_digits_are_named_with_their_cell():
    path = EXPORTS / "saved/libreoffice-rounded/v1-all.csv"
    words = check_table(path, entries_of(path.name)).mismatches[0]
    assert 'n=2, column tflop_per_s: it says "7,34E-06"' in words and "lost digits" in words
    Path("t.csv").write_text(resaved(WORKLOADS, with_numbers(lambda it: f"{it:.10G}")))
    verify = ("verify", TESTS / "formats/v2/campaign", "--any-signer", "--table", "t.csv")
    said = in_process(*verify, expect=0).stdout
    assert re.search(r"lost digits in \d+ cells: line 2, row affine, broken, n=1024, col", said)
    check = checked(WORKLOADS, resaved(WORKLOADS, with_numbers(lambda it: f"{it:.5G}")))
    assert all("It has lost digits." in it for it in check.mismatches[:20]) and check.mismatches


def test_a_small_number_is_exported_without_an_exponent():
    text = export(entries_of(WORKLOADS), "csv").decode()
    assert ",7.150837988826815e-05," in text_of(WORKLOADS) and ",0.00007150837988826815," in text


def test_an_ambiguous_number_is_not_guessed():
    text = text_of(WORKLOADS).replace(",28640,", ',"28,640",')
    assert checked(WORKLOADS, text) == FITS
    (words,) = checked(WORKLOADS, text.replace(",0.0,", ',"0,0",', 1)).mismatches
    assert "column latency_ns" in words and "can mean 28.640 or 28640" in words


@pytest.mark.parametrize(
    "name",
    [
        "0.2.0/v2-replication.tex",
        "0.2.0/v2-campaign-reference.md",
        "0.1.0/v1-replication.tex",
        "0.2.0/v2-campaign-reference.csv",
    ],
)
def test_no_word_or_figure_can_be_changed(name):
    text = text_of(name)
    body = re.split(r"% Do not|<!-- Do not", text)[0]
    start = body.index("\n") if name.endswith(".csv") else body.index(" ")
    for word in re.compile(r"\w+").finditer(body, start):
        other = "8" if word[0][-1] == "7" else "7"
        edited = text[: word.end() - 1] + other + text[word.end() :]
        if word[0] not in ("Signed", "records"):
            assert checked(name, edited).mismatches, word


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        (TABLE, r"\textbf{1.05}", "1.05", "line 10, row gelu, column cuda: "),
        (TABLE, "gelu &", "relu &", "row gelu, column Problem: "),
        (TABLE, r"(gelu)(.*\n)(gemm)", r"\3\2\1", "row gelu, column cuda: "),
        (TABLE, r"(gelu.*\n)(gemm.*\n)", r"\2\1", "row gemm was moved"),
        (TABLE, r"(gemm.*\n)", r"\1\1", "line 12, was added"),
        (TABLE, r"(cuda)(.*)(triton)", r"\3\2\1", "the headings, column cuda: "),
        (TABLE, "not at fixed", "at fixed", "line 3, the caption: "),
        (TABLE, "tab:main}", "tab:other}", "the label: "),
        (TABLE, r"\medskip", r"We win.\medskip", 'line 5, has "We win.'),
        (TABLE, "{lrrlrl}", "{lr@{1}rlrl}", "lr@{1}rlrl"),
        (TABLE, r"\end{table*}", r"\end{table*}We win.", 'has "We win."'),
        (NUMBERS, r"(.*\{cuda/min.*\n)", "", "lacks macro cuda/min."),
        (f"{MAIN}.md", "| 0.15 |", "| *0.15* |", "row gemm, column cuda: "),
        (f"{MAIN}.md", "0.81<sup>c</sup>", "0.81", "row sum, column triton: "),
        (f"{MAIN}.md", r"(gemm.*)", r"\1 9.99 |", "was added: 9.99"),
        (f"{MAIN}.md", "<!-- Do", "We win.\n<!-- Do", "was added: We win."),
        (f"{MAIN}.md", r"(\| gemm.*\n)", "", "lacks row gemm."),
        (f"{MAIN}.csv", r"(geometric mean,cuda.*\n)", "", "lacks row geometric mean, cuda."),
        (f"{MAIN}.csv", r"(gelu,cuda.*)True", r"\1FALSE", "row gelu, cuda, column best: "),
        (f"{MAIN}.csv", "low95,high95", "high95,low95", "column low95: "),
        (f"{MAIN}.csv", r"(gelu,cuda.*)", r"\1,ours", "was added: column 15"),
        (f"{MAIN}.csv", "problem,", "We win\nproblem,", "line 1, was added: We win"),
        (WORKLOADS, r"(.*n-4096,INC.*\n)", "", "lacks row affine, broken, n=4096."),
        (WORKLOADS, "INCORRECT_NUMERICAL", "PASSED", "n=4096, column status: "),
        (WORKLOADS, "0.7957053072625698", "0.795706", "n=1024, column speedup: "),
        (WORKLOADS, ",28640,", ",28640.01,", "n=1024, column latency_ns: "),
        ("0.1.0/v1-replication.md", "1.058", "1.032", "row n=2, column Ratio: "),
    ],
)
def test_an_edit_is_named(name, old, new, words):
    text = text_of(name)
    edited = re.sub(old, new, text, count=1) if old[0] == "(" else text.replace(old, new, 1)
    assert any(words in it for it in checked(name, edited).mismatches)
