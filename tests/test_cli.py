"""`run`, `check` and `show`, as a user or a script written for sol-execbench calls them."""

import json
import re
import stat
from datetime import datetime
from pathlib import Path

import pytest

from support.bundles import unzip
from support.problems import cli, in_process, write_problem, write_solution

QUICK = ["--device", "cpu", "--trials", "2"]
KERNEL = "def run(x, weight):\n    return x @ weight\n"


def test_first_run_makes_a_key_and_a_bundle_that_verifies(tmp_path):
    home = {"XDG_CONFIG_HOME": str(tmp_path / "config")}
    done = cli("run", write_problem("problem", sizes=(1, 2)), *QUICK, env=home, expect=0)
    key = tmp_path / "config/solbench-repro/signing.key"
    assert f"Made your signing key at {key}" in done.stderr
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert "unpinned" in done.stderr and done.stderr.count(" trial ") < 4
    assert re.search(r"n=2 +[\d.]+ [µm]s +±[\d.]+% +[\d.]+× +[\d.]+–\S+\n", done.stdout)
    assert re.match(r"2 of 2 workloads passed, at [\d.]+× \(\S+\) the reference's", done.stdout)

    bundle, digest = re.search(r"Bundle +(\S+)\nDigest +(\S+)\n$", done.stdout).groups()
    assert digest in cli("verify", bundle, env=home, expect=0).stdout
    assert "(your key)" in cli("show", bundle, env=home, expect=0).stdout
    shown = json.loads(cli("show", bundle, "--json", expect=0).stdout)
    assert shown["setup"]["runtime"] == {
        "name": "native",
        "isolated": False,
        "pinned": False,
        "image": None,
    }
    assert shown["results"][1]["speedup"] > 0


def test_sol_execbench_flags_and_traces():
    write_problem(
        "problem", config={"iterations": 3, "warmup_runs": 0, "benchmark_reference": False}
    )
    solution = write_solution("s.json", {"kernel.py": "print('noise')\n" + KERNEL})
    done = cli(
        *("run", "--definition", "problem/definition.json", "--workload", "problem/workload.jsonl"),
        *("--solution", solution, "--config", "problem/config.json", *QUICK),
        *("--timeout", 60, "--compile-timeout", 60, "-o", "out/traces.jsonl", "--json"),
        *("--keep-staging", "-v"),
        env={"TMPDIR": str(Path.cwd())},
        expect=0,
    )
    assert done.stdout == Path("out/traces.jsonl").read_text()
    assert "| noise" in done.stderr
    assert next(Path().glob("solbench-repro-run-*/solution/kernel.py")).read_text().endswith(KERNEL)
    trace = json.loads(done.stdout)
    evaluation = trace.pop("evaluation")
    assert trace == {
        "definition": "matmul",
        "solution": "candidate",
        "workload": {
            "axes": {"n": 8},
            "inputs": {},
            "uuid": "n-8",
            "tolerance": {
                "max_atol": 0.01,
                "max_rtol": 0.01,
                "required_matched_ratio": 0.99,
                "max_error_cap": None,
                "allow_negative_inf": False,
            },
        },
    }
    assert datetime.fromisoformat(evaluation.pop("timestamp")).tzinfo is None
    assert "torch" in evaluation.pop("environment")["libs"]
    assert evaluation["performance"].pop("latency_ms") > 0
    assert evaluation == {
        "status": "PASSED",
        "log": "",
        "performance": {"reference_latency_ms": 0, "speedup_factor": 0},
        "correctness": {
            "max_relative_error": 0,
            "max_absolute_error": 0,
            "has_nan": False,
            "has_inf": False,
            "extra": None,
        },
    }


def test_lock_clocks_without_a_lock_fails_every_workload():
    done = in_process(
        "run", write_problem("p", sizes=(1, 2)), *QUICK, "--lock-clocks", "--json", expect=1
    )
    evaluations = [json.loads(line)["evaluation"] for line in done.stdout.splitlines()]
    assert [evaluation["status"] for evaluation in evaluations] == ["RUNTIME_ERROR"] * 2
    assert evaluations[0]["log"].startswith("Clocks locked: no\n")


def test_failed_run_is_signed_and_its_text_stays_text():
    name = "[red]$(touch owned) :fire:\x1b[2J\nVerified"
    folder = write_problem("p", name=name, workload={"axes": {"n": 1, "[/b]\x1b]0;": 1}})
    Path("k.py").write_text("def run(x, weight):\n    raise ValueError('[/x] \\x1b[31m')\n")
    colour = {"FORCE_COLOR": "1"}
    ran = cli(
        "run", folder, "--solution", "k.py", *QUICK, "--bundle", "b.zip", env=colour, expect=1
    )
    verified = cli("verify", "b.zip", expect=0)
    assert "0 of 1 workloads passed" in verified.stdout
    for done in (ran, verified, cli("show", "b.zip", expect=0), cli("check", folder, expect=0)):
        text = done.stdout + done.stderr
        assert r"[red]$(touch owned) :fire:\x1b[2J\nVerified" in text
        assert "\x1b[2J" not in text and "\x1b]0;" not in text
    assert r"ValueError: [/x] \x1b[31m" in ran.stdout
    assert not Path("owned").exists()


def test_a_tree_gives_one_bundle_for_each_problem():
    for name in "ab":
        write_problem(f"tree/{name}", name=name)
    assert len(in_process("run", "tree", *QUICK, "--json", expect=0).stdout.splitlines()) == 2
    assert sorted(path.name[:12] for path in Path().glob("*.zip")) == [
        "a-reference-",
        "b-reference-",
    ]
    assert "this run gives 2" in in_process("run", "tree", "--bundle", "one.zip", expect=2).stderr


def test_nothing_is_overwritten_unasked(bundle):
    folder, before = write_problem("problem"), bundle.read_bytes()
    assert "already exists" in in_process("run", folder, "--bundle", bundle, expect=2).stderr
    assert "is a bundle or a key" in in_process("run", folder, "-o", bundle, expect=2).stderr
    assert bundle.read_bytes() == before
    in_process("run", folder, *QUICK, "--bundle", bundle, "--force", expect=0)
    assert "manifests/runs/001.json" not in unzip(bundle)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run absent", "neither a folder nor a built-in"),
        ("run rmsnorm --solution absent.json", "Cannot read absent.json"),
        ("run --definition absent.json", "give both --definition and --workload"),
        ("run rmsnorm --trials 0", "--trials"),
        ("run rmsnorm --trials 5000", "more than a bundle holds"),
        ("run rmsnorm --runtime docker", "needs an image"),
        ("run rmsnorm --device cpu --protocol sol-v1.1", "needs a GPU"),
        ("run rmsnorm --image cpu --device cuda", "has no CUDA"),
        ("run rmsnorm --image leaderboard-v1.1", "has no lock"),
        ("verify b.zip --any-signer --signer key.pub", "contradict"),
    ],
)
def test_bad_usage_gets_one_message(arguments, words):
    done = in_process(*arguments.split(), expect=2)
    assert words in done.stderr.splitlines()[-1]
    assert done.stderr.count("error:") == 1 and done.stdout == ""


def test_traceback_only_on_request():
    assert "Traceback" not in cli("check", "absent", expect=2).stderr
    assert "Traceback" in cli("check", "absent", "-v", expect=2).stderr


def test_check_reports_every_problem():
    write_problem("tree/good")
    write_problem("tree/bad", reference="pass")
    done = in_process("check", "tree", expect=2)
    assert done.stdout == "ok  matmul: 1 workload, solution reference\n"
    assert "tree/bad/definition.json: field reference" in done.stderr


def test_gpu_protocol_never_falls_back():
    done = cli(
        "run", "rmsnorm", "--protocol", "sol-v1.1", env={"CUDA_VISIBLE_DEVICES": ""}, expect=3
    )
    assert "needs one" in done.stderr
    assert not list(Path().glob("*.zip"))
