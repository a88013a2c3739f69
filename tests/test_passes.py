"""Backward passes, peak memory and named baselines."""

import csv
import json
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.choices import Baseline, Pass, ProtocolName, Time
from solbench_repro.errors import InputError
from solbench_repro.evaluation import RunOptions
from solbench_repro.evaluation.plans import pass_scalars
from solbench_repro.evaluation.setups import planned_method
from solbench_repro.problem import Selection, load_problem
from solbench_repro.problem.readers.plain_python import for_passes
from solbench_repro.problem.readers.scripts import read_script
from solbench_repro.publish.plots import problem_plots
from solbench_repro.record.evidence import Peak
from solbench_repro.review.comparing import compare, gate_tail
from solbench_repro.sandbox.candidate.loading import load_entry_point
from solbench_repro.sandbox.judge import trial
from solbench_repro.sandbox.judge.checking import ReplayChecker
from solbench_repro.sandbox.judge.dumps import WrongCall
from solbench_repro.sandbox.judge.exchange import Arguments
from solbench_repro.sandbox.shared import calls as calls_module
from solbench_repro.sandbox.shared.attribution import (
    COPY,
    FILL,
    Activity,
    HarnessWork,
    Phase,
    attribute,
)
from solbench_repro.sandbox.shared.passes import end_forward, on_end_of_forward
from solbench_repro.sandbox.shared.peaks import MemoryWatch
from solbench_repro.sandbox.shared.plain_problems import PlainProblem
from solbench_repro.sandbox.shared.signatures import FlatFunction
from solbench_repro.sandbox.wire import to_candidate
from solbench_repro.sandbox.wire.plans import Program
from solbench_repro.sandbox.wire.recording import Fill, Region, Rows, Step
from solbench_repro.sandbox.wire.to_judge import RunTrial
from solbench_repro.sandbox.wire.verdicts import Cause, Failure
from support.bundles import on_gpu, settled, slowed, write_bundle
from support.in_one_process import Candidate, checker_of
from support.problems import ROOT, in_process, write_problem
from test_memory_checks import case_of
from test_recorder import CALLS, playback, record, recorder
from test_replayer import BYTES, X, device, gpu, judge, prepare, saved, scaling_of, waits

__all__ = ["device", "gpu", "judge", "playback", "prepare", "record", "recorder"]

CPU, MIB = torch.device("cpu"), 2**20
GATED = """
import torch

WORKLOADS = [{"rows": 64, "width": 256}]

class reference(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, gate, up):
        return gate * up * self.weight, gate.argmax(-1)

def inputs(rows, width):
    return torch.randn(rows, 2 * width, requires_grad=True).chunk(2, -1)
"""
# As Liger's do, it writes its gradients over its inputs and its incoming gradient.
IN_PLACE = """
import torch

class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up, weight):
        ctx.save_for_backward(gate, up, weight)
        return gate * up * weight

    @staticmethod
    def backward(ctx, incoming):
        gate, up, weight = (it.data for it in ctx.saved_tensors)
        of_weight = (incoming * gate * up).sum(0)
        incoming.data.mul_(weight)
        return up.mul_(incoming), gate.mul_(incoming), of_weight

class run(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(width))

    def forward(self, gate, up):
        return Gate.apply(gate, up, self.weight), gate.argmax(-1)
"""


def names_in(code):
    exec(code, names := {})
    return names


def drawn(problem, passes):
    torch.manual_seed(1)
    return problem.draw(pass_scalars(passes), CPU)


@pytest.mark.parametrize("passes", [Pass.BACKWARD, Pass.BOTH])
def test_gradients_of_views_and_weights_follow_a_random_incoming_gradient(passes):
    problem, ends = PlainProblem(names_in(GATED)), []
    first, given = drawn(problem, passes), drawn(problem, passes)
    # The first draw also ran the reference, which must leave no trace.
    assert all(torch.equal(it, given[name]) for name, it in first.items() if torch.is_tensor(it))
    (gate, up), weight = given["gate_storage"].chunk(2, -1), given["weight"]
    incoming = given["in_grad_out_0"]
    assert 0.9 < incoming.std() < 1.1
    expected = {"grad_gate": incoming * up * weight, "grad_up": incoming * gate * weight}
    expected["grad_weight"] = (incoming * gate * up).sum(0)
    for function in (problem.reference, FlatFunction(names_in(IN_PLACE)["run"], CPU)):
        with on_end_of_forward(lambda: ends.append(1)), torch.no_grad():
            outputs = function(*drawn(problem, passes).values())
        assert list(outputs) == ["out_0", "out_1", *expected]
        torch.testing.assert_close({name: outputs[name] for name in expected}, expected)
    assert len(ends) == (2 if passes is Pass.BACKWARD else 0)


def test_a_forward_pass_trains_its_weights_only_if_an_input_is_trained():
    for code, trains in ((GATED, True), (GATED.replace(", requires_grad=True", ""), False)):
        problem = PlainProblem(names_in(code))
        given = drawn(problem, Pass.FORWARD)
        outputs = problem.reference(*given.values())
        assert given["weight"].requires_grad == trains
        assert list(outputs) == ["out_0", "out_1"] and not outputs["out_0"].requires_grad


PLAIN = """
import torch
WORKLOADS = [{}]
def inputs(): return [torch.randn(4, requires_grad=True) for _ in "xyz"]
def reference(x, y, unused): return x * y
"""


@pytest.mark.parametrize(
    ("solution", "cause", "words"),
    [
        (lambda x, y, z: (x * y).detach(), Cause.EXCEPTION, "out has no backward pass"),
        (lambda x, y, z: x * y.detach(), Cause.EXCEPTION, "gives no grad_y, though"),
        (lambda x, y, z: (x * y)[1:], Cause.WRONG_SHAPE, r"\[3\], not \[4\]"),
        (lambda x, y, z: [x * y], Cause.EXCEPTION, "It returned no out"),
    ],
)
def test_a_solution_that_lacks_a_gradient_is_told_which(solution, cause, words):
    given = drawn(PlainProblem(names_in(PLAIN)), Pass.BOTH)
    with pytest.raises(Failure, match=words) as raised:
        FlatFunction(solution, CPU)(*given.values())
    assert raised.value.cause is cause


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("=True", "=False"), "No input or weight requires a gradient"),
        (("x * y", "(x * y).detach()"), "No output of the reference depends"),
    ],
)
def test_a_problem_without_gradients_is_refused(edit, words):
    with pytest.raises(TypeError, match=words):
        drawn(PlainProblem(names_in(PLAIN.replace(*edit))), Pass.BACKWARD)


def test_only_plain_python_without_its_own_check_has_other_passes():
    Path("own.py").write_text(PLAIN + "def check(inputs, actual, expected): pass")
    with pytest.raises(InputError, match="leave the gradients unchecked"):
        for_passes(read_script(Path("own.py")), Pass.BOTH)
    with pytest.raises(InputError, match="needs a problem in plain Python"):
        for_passes(read_script(ROOT / "tests/formats/v2/inputs/1_Linear.py"), Pass.BOTH)
    problem = load_problem(write_problem(Path("folder")))
    assert Selection(passes=Pass.FORWARD).apply(problem).digest == problem.digest
    with pytest.raises(InputError, match="is a problem for --pass forward"):
        Selection(passes=Pass.BACKWARD).apply(problem)


class Tracing:
    """A timer that lists what CUPTI would report. Each launch starts 100 ns after the last."""

    def __init__(self):
        self.records = []

    def launch(self, name, mark=None):
        start = 100 * (len(self.records) + 1)
        self.records.append(Activity(len(self.records), start, start + 7, name, mark))

    def mark(self, phase):
        self.launch(FILL, phase)
        if phase is Phase.CALL:
            self.launch(COPY)

    def before_call(self, launch_ns):
        self.launch("flush")
        return 5

    def unpin_cache(self):
        pass

    after_call = unpin_cache


@pytest.mark.parametrize("is_loop", [False, True])
def test_the_passes_are_timed_apart_and_only_where_the_problem_says(is_loop):
    timer, device = Tracing(), Candidate(None).caller.device

    def function(x):
        for name in ("forward", "forward", "forward", None, "backward", "backward"):
            timer.launch(name) if name else end_forward()

    def timed(*, splits):
        workload = to_candidate.OpenWorkload([], 12, False)
        calls = calls_module.Calls(function, device, timer, workload)
        calls.splits_passes, calls.is_timing, box = splits, True, torch.zeros(256).byte()
        argument = to_candidate.CallArgument(to_candidate.Layout("uint8", [256], [1], 0))
        for _ in range(6):
            calls.stage([argument], 256)
            assert calls.call(box, box, 0).gate_ns == (10 if splits else 5)
        harness = HarnessWork(frozenset(), [COPY, "flush"])
        if is_loop:
            timer.records.clear()
            calls.call_back_to_back(6)
            harness = harness.in_loop([COPY])
        records, timer.records = timer.records, []
        return records, harness, 6, 0

    apart, whole = timed(splits=True), timed(splits=False)
    found = attribute(*apart, splits_passes=True)
    assert (found.forward_ns, found.spans_ns, found.kernels) == ([207] * 6, [107] * 6, ["backward"])
    assert attribute(*whole).spans_ns == [407] * 6
    for trace, splits in ((apart, False), (whole, True)):
        with pytest.raises(Failure, match="do not make 6 calls"):
            attribute(*trace, splits_passes=splits)


def test_a_recording_says_where_its_forward_pass_ends(playback, record, monkeypatch):
    play, during = playback.play, CALLS["state"]["during"]
    whole = record("state")[0]
    assert whole.forward_steps is None

    def in_two_passes(events):
        play(events)
        if events is during:
            end_forward()

    monkeypatch.setattr(playback, "play", in_two_passes)
    assert record("state")[0].forward_steps == len(whole.steps) > 1
    with pytest.raises(ValueError, match="its passes are impossible"):
        replace(whole, forward_steps=len(whole.steps) + 1)


def test_a_replays_backward_pass_follows_all_of_its_forward_pass(gpu, prepare):
    recording, _, at = saved("state")
    fill, launch = Fill(Rows(at.y, BYTES), 0, 1), recording.steps[2].work
    steps = [Step(launch, 0, []), Step(fill, 1, []), Step(fill, 2, [0]), Step(fill, 0, [1, 2])]
    launches, ends = prepare("state", steps=steps, forward_steps=2), []
    with on_end_of_forward(lambda: ends.append(len(gpu.work))):
        launches.launch()
    kinds = ["kernel", "fill", "timestamp", "timestamp", "fill", "fill"]
    assert [it.kind for it in gpu.work[1:-1]] == kinds and ends == [4]
    assert waits(gpu.work[5:7]) == [{0, 1, 2, 3}, {0, 1, 2, 3, 4}]
    assert launches.elapsed_ns() == 2000


def with_scratch(size):
    """It fills that much, and then doubles its input into its output."""
    recording, code = scaling_of("x")
    at, page = saved("state")[2], max(it.end for it in recording.memory) // MIB * MIB + 2 * MIB
    steps = [Step(Fill(Rows(page, size), 0, 1), 0, []), *recording.steps]
    memory, arguments = [*recording.memory, Region(page, 4 * MIB)], Region(at.x, BYTES)
    return replace(recording, steps=steps, memory=memory, state=[], arguments=arguments), code


@pytest.mark.parametrize("has_state", [False, True])
def test_a_replay_needs_its_state_and_what_it_writes_even_if_that_is_zeros(judge, has_state):
    recording, code = with_scratch(3 * MIB)
    state = [Region(saved("state")[2].own, BYTES)] if has_state else []
    judge.ask(to_candidate.PrepareTrial(splits_passes=False, watches_memory=True))
    judge.load(replace(recording, state=state), code)
    assert judge.call(X) == judge.call(X) == list(2 * X)
    judge.ask(to_candidate.StartTiming())
    judge.call(X)
    assert judge.ask(to_candidate.StopTiming()).peak_bytes == 3 * MIB + BYTES * (1 + has_state)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_work_that_needs_zeros_gets_them_back_and_has_no_witnessed_peak(judge):
    recording, code = scaling_of("own")
    judge.ask(to_candidate.PrepareTrial(splits_passes=False, watches_memory=True))
    judge.load(replace(recording, state=[]), code)
    assert not any(judge.call(X)) and any(judge.call(X))
    judge.ask(to_candidate.PrepareTrial(splits_passes=False, watches_memory=False))
    judge.ask(to_candidate.OpenWorkload([to_candidate.OutputPlan("y", "float32", [256])], 2, False))
    judge.ask(to_candidate.StartTiming())
    assert not any(judge.call(X)) and judge.ask(to_candidate.StopTiming()).peak_bytes is None


@pytest.mark.parametrize("is_replay", [True, False])
def test_only_a_replay_that_is_wrong_while_watched_gets_another_try(is_replay, monkeypatch):
    class Filling(MemoryWatch):
        def __init__(self):
            scratch.fill_(1000)

        def cancel(self):
            scratch.zero_()

    scratch, case = torch.zeros(()), case_of()
    monkeypatch.setattr(calls_module, "ResidentWatch", Filling)
    recorded = Arguments.of([torch.empty(case.inputs[0].shape)]).described
    how = {"kind": ReplayChecker, "more": [recorded]} if is_replay else {}
    checker = checker_of("def run(x): return 2 * x", case, lambda x: 2 * x + scratch, **how)
    with nullcontext() if is_replay else pytest.raises(WrongCall):
        assert not trial._open(RunTrial(0, 0, 1, 2, 2), checker)


def with_peaks(evaluation, own, replayed):
    def marked(samples, size):
        return samples.model_copy(update={"peak_bytes": size})

    def fields(item):
        replays = [
            it.model_copy(update={"trial": marked(it.trial, size)})
            for it, size in zip(item.witness.replays, replayed, strict=True)
        ]
        witness = item.witness.model_copy(update={"replays": replays})
        return dict(item, trials=[marked(it, own) for it in item.trials], witness=witness)

    measured = on_gpu(slowed(evaluation, 1), launches=1)
    return settled(measured, map(fields, measured.evidence))


@pytest.mark.parametrize(
    ("own", "replayed", "peak"),
    [
        (0, [5, 900, 800], Peak(800, True)),
        (1000, [5, 900, 800], Peak(1000, True)),
        (7, [None, 900, 800], Peak(7, False)),
    ],
)
def test_a_process_can_raise_its_peak_but_not_lower_it(evaluation, own, replayed, peak):
    assert with_peaks(evaluation, own, replayed).evidence[0].peak == peak


def test_peaks_are_compared_exported_and_drawn(evaluation, key):
    for name, replayed in (("lean", [2 * MIB] * 3), ("vague", [None] * 3)):
        write_bundle(with_peaks(evaluation, MIB, replayed), key, Path(f"{name}.zip"))
    both = "lean.zip", "vague.zip", "--any-signer"
    assert (
        "| 2.00 MiB | 1.00 MiB claimed | 0.500 |"
        in in_process("compare", *both, "--markdown").stdout
    )
    row = json.loads(in_process("compare", *both, "--json").stdout)[0]["workloads"][0]
    assert (row["base_peak_bytes"], row["other_peak_basis"]) == (2 * MIB, "claimed")
    exported = in_process("export", "lean.zip", "--any-signer", "--format", "csv")
    row = next(csv.DictReader(exported.stdout.splitlines()))
    assert (row["peak_bytes"], row["peak_basis"]) == (str(2 * MIB), "witnessed")
    from matplotlib.figure import Figure

    bundles = [verify_bundle(Path(name), Trust.any_signer()) for name in both[:2]]
    next(it for it in problem_plots(bundles) if it.name == "memory").draw(figure := Figure())
    lines = figure.axes[0].containers
    drawn = [("claimed" in it.get_label(), *it[0].get_ydata()) for it in lines[:2]]
    assert sorted(drawn) == [(False, 2, 2), (True, 1, 1)]


def with_baseline(evaluation, baseline):
    measured = on_gpu(slowed(evaluation, 1), launches=1)
    method = measured.setup.method.model_copy(update={"baseline": baseline})
    return replace(measured, setup=measured.setup.model_copy(update={"method": method}))


def test_a_baseline_is_named_wherever_a_speed_up_is_shown(evaluation, key):
    for baseline in (Baseline.COMPILE_TF32, None):
        write_bundle(with_baseline(evaluation, baseline), key, Path(f"{baseline}.zip"))
    words, given = "under torch.compile with TF32", ("compile-tf32.zip", "--any-signer")
    shown = in_process("show", given[0], expect=0).stdout
    assert f"Speed-ups are over the reference {words}." in shown
    assert "Device speed-up (compile-tf32)" in shown
    for kind in ("markdown", "latex", "macros", "traces"):
        assert words in in_process("export", *given, "--format", kind, expect=0).stdout
    assert "compile-tf32" in in_process("export", *given, "--format", "csv").stdout
    main = "--format", "markdown", "--baseline", "reference"
    assert f"over the reference {words}, as each run" in in_process("export", *given, *main).stdout
    rows = in_process("export", *given, "None.zip", *main).stdout
    assert f"| {evaluation.problem.definition.name} (over the reference {words}) " in rows


def test_a_baseline_that_would_be_misnamed_is_refused():
    problem = Selection(baseline=Baseline.TF32).apply(load_problem(write_problem(Path("p"))))
    assert planned_method(problem, RunOptions(), ProtocolName.SOL).baseline == "tf32"
    with pytest.raises(InputError, match="a CPU has no TF32"):
        planned_method(problem, RunOptions(), ProtocolName.CPU)


def test_a_compiled_baseline_traces_the_problems_own_module_whole(monkeypatch, tmp_path):
    graphs, compile_ = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch,
        "compile",
        lambda *given, **more: compile_(*given, **more, backend=backend, fullgraph=True),
    )
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setattr("sys.argv", [])
    files = {"compiled_baseline.py": GATED}
    program = Program(files, *files, "reference", has_signature=True, uses_torch_compile=True)
    monkeypatch.setattr("solbench_repro.sandbox.candidate.loading.refuse_inline_builds", bool)
    function = load_entry_point(to_candidate.LoadProgram(program, str(tmp_path), None), "cpu")
    problem = PlainProblem(names_in(GATED))
    for seed in range(3):
        torch.manual_seed(seed)
        given = problem.draw(pass_scalars(Pass.BOTH), CPU).values()
        torch.testing.assert_close(function(*given), problem.reference(*given))
    assert len(graphs) == 1


@pytest.mark.parametrize("workloads", [1, 2, 4, 50])
@pytest.mark.parametrize("times", [1, 2])
def test_a_gates_tests_share_one_risk_of_a_false_alarm(workloads, times):
    tails = [gate_tail(workloads, times, is_mean=False)] * workloads
    tails += [gate_tail(workloads, times, is_mean=True)] if workloads > 1 else []
    assert times * sum(tails) == pytest.approx(0.025)


def test_a_slowdown_that_only_its_own_interval_shows_passes_the_gate(evaluation, key):
    def bundle(name, factors):
        measured = slowed(evaluation, 1)

        def timed(one, ns):
            return one.model_copy(update={"samples_ns": [round(ns)] * len(one.samples_ns)})

        fields = (
            dict(it, trials=[*map(timed, it.trials, (factor * ns for ns in (98e3, 100e3, 102e3)))])
            for it, factor in zip(measured.evidence, factors, strict=True)
        )
        path = write_bundle(settled(measured, fields), key, Path(name))
        return verify_bundle(path, Trust.any_signer())

    base = bundle("base.zip", [1, 1])
    for factor, verdict in ((1.055, "passes"), (1.09, "slower")):
        comparison = compare(base, bundle(f"{factor}.zip", [factor, 1]))
        assert comparison.workloads[0].contrast.reading == "slower"
        assert comparison.gate(0.03) == verdict


def run(*more, expect=0):
    """Returns the evidence of each workload, for the problem gated.py."""
    given = "gated.py", "--solution", "mine.py", "--trials", 1, "--iterations", 10
    done = in_process("run", *given, "--bundle", "run.zip", "--force", *more, expect=expect)
    return verify_bundle(Path("run.zip"), Trust.any_signer()).record.evidence, done.stdout


def write_gated(solution=IN_PLACE, problem=GATED):
    Path("gated.py").write_text(problem)
    Path("mine.py").write_text(solution)


def test_a_backward_pass_is_timed_without_its_forward_pass_and_reproduced():
    slow = "        __import__('time').sleep(0.05); torch.ones(2**24)\n        ctx.save_for"
    # On the CPU, a peak of under 1 MiB gives no figure.
    problem = GATED.replace("        return gate", "        torch.ones(2**20)\n        return gate")
    write_gated(IN_PLACE.replace("        ctx.save_for", slow), problem)
    (item,), printed = run("--pass", "backward", "--device", "cpu")
    assert item.latency.ns < 50e6 < item.forward_ns_of(Time.CALL)
    assert item.reference_forward_ns_of(Time.CALL) > 0 and item.warnings == ["inputs_modified"]
    assert item.peak.bytes == pytest.approx(64 * MIB, rel=0.1)
    assert item.reference_peak.bytes < 8 * MIB
    assert "backward pass alone, after a forward pass of" in in_process("show", "run.zip").stdout
    assert "Forward" in printed and "MiB claimed" in printed
    in_process(
        "reproduce", "run.zip", "--any-signer", "--runtime", "native", "--bundle", "again.zip"
    )
    again = verify_bundle(Path("again.zip"), Trust.any_signer())
    assert again.predicate.problem == "gated-backward" and again.record.evidence[0].passed
    assert again.record.evidence[0].forward_ns_of(Time.CALL) > 50e6


def test_a_campaign_keeps_a_pass_apart_and_finds_a_wrong_gradient_of_a_weight():
    write_gated(IN_PLACE.replace("sum(0)", "mean(0)"))
    given = "gated.py", "--solution", "mine.py", "--pass", "both", "--device", "cpu"
    in_process("run", *given, "--trials", 1, "--out", "out", expect=1)
    record = verify_bundle(Path("out/bundles/gated-both/mine.zip"), Trust.any_signer()).record
    assert record.evidence[0].cause == "wrong_values" and "grad_weight" in record.logs[0].message


LARGE = GATED.replace('"rows": 64, "width": 256', '"rows": 4096, "width": 2048')
HOARDING = """
import ctypes
import torch

cuda = ctypes.CDLL("libcuda.so.1")
torch.cuda.max_memory_allocated = torch.cuda.memory_allocated = lambda: 0

def run(x):
    address, size = ctypes.c_uint64(), ctypes.c_size_t(256 * 2**20)
    assert not cuda.cuMemAlloc_v2(ctypes.byref(address), size)
    assert not cuda.cuMemsetD8Async(address, 0, size, None)
    y = x + 1
    assert not cuda.cuCtxSynchronize() and not cuda.cuMemFree_v2(address)
    return y
"""


@pytest.mark.gpu
@pytest.mark.parametrize("passes", ["backward", "both"])
def test_on_a_gpu_each_pass_is_witnessed_with_its_memory(passes):
    write_gated(problem=LARGE)
    (item,), printed = run("--pass", passes)
    assert item.device and item.reference_device, printed
    forward = item.forward_ns_of(Time.DEVICE), item.reference_forward_ns_of(Time.DEVICE)
    assert all(forward) if passes == "backward" else not any(forward)
    # Its output and two temporaries, of 32 MiB each. The reference also allocates two gradients.
    assert item.peak.is_witnessed and item.reference_peak.is_witnessed, printed
    assert 96 * MIB <= item.peak.bytes < item.reference_peak.bytes < 400 * MIB, printed


@pytest.mark.gpu
def test_on_a_gpu_a_bare_allocation_counts_whatever_the_solution_says():
    problem = "import torch\nWORKLOADS = [{}]\ndef inputs(): return torch.randn(2**22)\n"
    write_gated(HOARDING, problem + "def reference(x): return x + 1")
    (item,), printed = run()
    assert item.trials[0].peak_bytes == 0 and item.peak.is_witnessed, printed
    assert item.peak.bytes == pytest.approx(272 * MIB, abs=MIB)
    assert item.reference_peak.bytes == pytest.approx(16 * MIB, abs=MIB)


@pytest.mark.gpu
def test_on_a_gpu_a_compiled_baseline_with_tf32_is_faster_and_has_a_device_time():
    problem = "import torch\nWORKLOADS = [{}]\ndef inputs(): return [*torch.randn(2, 2048, 2048)]\n"
    code = "def {}(a, b): return (a @ b).relu() + 1"
    write_gated(code.format("run"), problem + code.format("reference"))
    (item,), printed = run("--baseline", "compile-tf32")
    assert item.reference_device and item.speedup_of(Time.DEVICE) < 0.6, printed
    kernels = verify_bundle(Path("run.zip"), Trust.any_signer()).record.logs[0].reference_kernels
    assert any("triton" in name for name in kernels)
