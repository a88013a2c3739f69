"""A campaign as an artifact: withheld, with its tables, and rerun from the reviewer's copy."""

import base64
import io
import json
import re
import shlex
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, verify_path
from solbench_repro.problem import load_problem, load_solution
from solbench_repro.publish.appendix import Appendix
from solbench_repro.publish.citations import Credit, citation_of
from solbench_repro.record import official
from support.bundles import write_bundle
from support.problems import MATMUL, ROOT, definition, in_process, program, write_problem
from support.scoreboards import retimed, write_campaign

SECRETS = ["classified words of the reference, at some length", "classified_axis", "classified-id"]
AUTHOR = "Müller, Zoë"


@pytest.fixture(scope="module")
def home(tmp_path_factory, evaluation, key):
    """The author's: a tree, its campaign, a table, and the artifact."""
    folder = tmp_path_factory.mktemp("artifact")
    problem = load_problem(
        write_problem(
            folder / "tree/L1/secret",
            workloads=[
                {"uuid": f"classified-id-{n}", "axes": {"n": n, "classified_axis": n}, "inputs": {}}
                for n in (2, 3)
            ],
            reference=f"# {SECRETS[0]}\n{MATMUL}",
        )
    )
    problem = replace(problem, listed_workloads=3)
    (kernel := problem.folder / "quoting.py").write_text(problem.definition.reference + "# mine\n")
    solution = load_solution(problem, kernel)
    setup = evaluation.setup.model_copy(update={"solution_digest": solution.digest})
    measured = retimed(replace(evaluation, solution=solution, setup=setup), problem, "any", 50)
    tasks = {("L1/secret", "quoting"): measured, ("L1/broken", "quoting"): "refused"}
    results, table = write_campaign(folder / "results", key, tasks), folder / "my table.tex"
    in_process("export", results, "--format", "latex", "--baseline", "reference", "-o", table)
    flags = ("--withhold", "problem", "--include", table, "--author", AUTHOR, "--title", "Ours")
    flags += ("--doi", "10.1234/a", "-o", folder / "artifact.zip")
    assert "withheld too" in in_process("archive", results, *flags, expect=0).stderr
    return folder


def text_in(packed):
    with zipfile.ZipFile(packed) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    inner = (text_in(io.BytesIO(it)) for name, it in files.items() if name.endswith(".zip"))
    images = re.findall(rb'base64,([^"]+)', files.get("report.html", b""))
    return b"".join([*files.values(), *inner, *map(base64.b64decode, images)])


def test_nothing_of_the_problem_is_in_it(home):
    whole, public = (
        text_in(home / it) for it in ("results/bundles/L1/secret/quoting.zip", "artifact.zip")
    )
    assert all(secret.encode() in whole for secret in SECRETS)
    assert [it for it in (*SECRETS, "secret reason") if it.encode() in public] == []


def test_its_appendix_checks_each_table_and_compiles(home):
    with zipfile.ZipFile(home / "artifact.zip") as archive:
        archive.extractall("ARCHIVE")
    readme = Path("ARCHIVE/README.md").read_text()
    assert {"Hardware", "Software", "Time needed"} <= set(re.findall("^## (.*)", readme, re.M))
    commands = [shlex.split(line)[1:] for line in readme.splitlines() if line[:4] == "    "]
    assert all(Path(command[1]).exists() for command in commands)
    checks = {command[-1]: command for command in commands if "--table" in command}
    assert {*map(Path, checks)} == {*Path().glob("ARCHIVE/tables/*"), *Path().glob("*/files/*")}
    for command in checks.values():
        assert (
            "leaves out" not in in_process(*command, expect=0).stdout or "workloads" in command[-1]
        )
    assert "1 of 2" in Path("ARCHIVE/tables/speedup.md").read_text()
    assert Path("ARCHIVE/figures/speedup.pdf").read_bytes().startswith(b"%PDF")
    body = (
        r"\documentclass[twocolumn]{article}\begin{document}\input{ARCHIVE/appendix}\end{document}"
    )
    done = subprocess.run([program("pdflatex"), "-halt-on-error", body], capture_output=True)
    assert done.returncode == 0 and b"Overfull" not in done.stdout


def test_the_time_needed_counts_a_shared_reference_once(evaluation, key):
    def later(item):
        trials = [
            it.model_copy(update={"window_s": tuple(time + 3600 for time in it.window_s)})
            for it in item.trials
        ]
        return item.model_copy(update={"trials": trials})

    measured = retimed(evaluation, evaluation.problem, "second", 50)
    measured = replace(measured, evidence=[*map(later, measured.evidence)])
    bundle = verify_path(write_bundle(measured, key, Path("b.zip")), Trust.any_signer())
    (appendix := Appendix()).add(bundle, "b.zip")
    sections = appendix.sections(citation_of(bundle, Credit()), [], {})
    assert any("up to 1 minute in all" in section.words for section in sections)


def test_a_reviewers_copy_may_be_of_flashinfer_bench(evaluation, key):
    workload = {"uuid": "a", "axes": {"n": 2}, "inputs": {}}
    documents = {
        "set/definitions/gemm/d.json": definition(op_type="gemm"),
        "set/workloads/gemm/w.jsonl": {"definition": "matmul", "workload": workload},
    }
    for name, document in documents.items():
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(json.dumps(document))
    Path("set/definitions/gemm/e.json").write_text(json.dumps(definition(name="b", op_type="gemm")))
    problem = load_problem(Path("set/definitions/gemm/d.json"))
    path = write_bundle(retimed(evaluation, problem, "ours", 50), key, Path("b.zip"))
    in_process("verify", path, "--any-signer", "--problem", "set", expect=0)
    Path("p.py").write_text("")
    refusal = in_process("reproduce", path, "--any-signer", "--problem", "p.py", expect=2)
    assert "problems convert p.py" in refusal.stderr


def test_its_signed_authors_are_used(home):
    artifact = home / "artifact.zip"
    for command in (("cite",), ("show",), ("verify", "--any-signer")):
        words = in_process(*command, artifact, expect=0).stdout
        assert AUTHOR in words and "Ours" in words
    (item,) = json.loads(in_process("cite", artifact, "--json", "--author", "Other").stdout)
    assert (item["author"], item["DOI"]) == ([{"literal": "Other"}], "10.1234/a")
    assert verify_path(home / "results", Trust.any_signer()).authorship.authors == ()


def test_so_are_those_of_a_released_archive():
    with zipfile.ZipFile(released := ROOT / "tests/formats/v1/archive.zip") as archive:
        graph = json.loads(archive.read("ro-crate-metadata.json"))["@graph"]
    (name,) = (entity["name"] for entity in graph if entity["@type"] == "Person")
    assert in_process("cite", released, expect=0).stdout.startswith(name)


def test_it_is_rerun_from_the_reviewers_copy(home):
    rerun = ("reproduce", home / "artifact.zip", "--any-signer", "--runtime", "native")
    rerun += ("--trials", 1, "--margin", 1e6)
    refusal = in_process(*rerun, expect=1)
    assert "quoting on L1/secret withholds its problem" in refusal.stderr
    assert "bundles/" not in refusal.stdout + refusal.stderr
    summary = in_process(*rerun, "--problem", home / "tree", expect=0).stdout.split("\n\n")[-1]
    digests = (
        verify_path(it, Trust.any_signer()).digest for it in (rerun[1], Path("artifact-rerun"))
    )
    for words in (AUTHOR, "1 of 1 bundle", "1 reproduced, with a margin", *digests):
        assert words in summary
    assert re.search(
        r"As claimed in files/my table.tex.*\n.*Verdict\n  quoting .* reproduced\n", summary
    )
    assert re.search("Caveats .*only 2 of 3 workloads", summary)
    assert Path("artifact-rerun/bundles/L1/secret/quoting.zip").exists()


@pytest.mark.parametrize("name", ["public", "public.zip"])
def test_a_campaigns_public_copy_gives_the_same_table(name, home):
    copy = ("export", home / "results", "--format", "bundle", "--withhold", "problem", "-o")
    in_process(*copy, name, expect=0)
    assert (
        "leaves out"
        not in in_process(
            "verify", name, "--any-signer", "--table", home / "my table.tex", expect=0
        ).stdout
    )
    assert verify_path(Path(name), Trust.any_signer()).withholding == 1
    assert "already exists" in in_process(*copy, name, expect=2).stderr
    assert "is signed" in in_process(*copy, home / "results" / name, expect=2).stderr
    assert [path.name for path in Path().iterdir()] == [name]


def test_a_dataset_problem_is_not_published_silently(home, monkeypatch):
    documents = load_problem(home / "tree/L1/secret").documents
    monkeypatch.setitem(
        official.dataset_fingerprints(), "matmul", official.fingerprint_of(documents)
    )
    copy = ("export", home / "results", "--format", "bundle")
    assert "NVIDIA" not in in_process(*copy, "--withhold", "problem", "-o", "a.zip").stderr
    words = in_process("verify", "a.zip", "--any-signer", expect=0).stdout
    assert "Problems  1 from SOL-ExecBench's dataset, unchanged" in words
    assert "--withhold problem" in in_process(*copy, "-o", "b.zip", expect=0).stderr
    archive = ("archive", home / "results", "-o", "c.zip")
    assert "--with-dataset" in in_process(*archive, expect=2).stderr
    assert not Path("c.zip").exists()
    in_process(*archive, "--with-dataset", expect=0)
    assert SECRETS[0].encode() in text_in("c.zip")
    in_process("archive", "a.zip", "-o", "d.zip", expect=0)
    assert SECRETS[0].encode() not in text_in("d.zip")


def test_what_is_included_is_looked_at(home):
    def refusal(*included):
        flags = [word for path in included for word in ("--include", path)]
        archive = ("archive", home / "results", "--withhold", "problem", "-o", "a.zip")
        return in_process(*archive, *flags, expect=2).stderr

    Path("stale.tex").write_text((home / "my table.tex").read_text().replace("2.00}", "2.01}"))
    words = refusal(home / "tree", "stale.tex")
    assert "definition.json quotes the withheld problem" in words and "column quoting" in words
    assert "is a private key" in refusal(ROOT / "tests/formats/v1/author.key")
    assert "does not exist" in refusal("absent")
    assert not Path("a.zip").exists()
