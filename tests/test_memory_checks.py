"""Unwritten elements, memory that is taken for zeros, and writes outside a tensor."""

import ctypes
from dataclasses import replace
from itertools import count

import pytest
import torch

from solbench_repro.evaluation import try_solution
from solbench_repro.sandbox.judge.checking import ReplayChecker
from solbench_repro.sandbox.judge.exchange import Arguments
from solbench_repro.sandbox.judge.guards import Guards
from solbench_repro.sandbox.judge.memory_checks import MemoryChecker
from solbench_repro.sandbox.wire.plans import CasePlan, ErrorBounds, InputPlan, OutputPlan
from solbench_repro.sandbox.wire.recording import Region, without
from solbench_repro.sandbox.wire.verdicts import Failure
from support.in_one_process import DEVICE, checker_of
from support.judges import on_shared_judge  # noqa: F401
from support.problems import causes, load_code, tensor, write_problem

ROWS, WIDTH = 301, 9
DOUBLE = "def run(x):\n    return 2 * x\n"
TRIANGLE = "def run(x):\n    return x.tril()\n"


def case_of(output="float32", *, promises_zeros=False):
    x, y = InputPlan("x", "float32", [ROWS, WIDTH]), OutputPlan("y", output, [ROWS, WIDTH])
    bounds = ErrorBounds(1e-3, 1e-3, 0, 0.99, None, False)
    return CasePlan("u", {}, {}, [x], [y], bounds, promises_zeros=promises_zeros)


def memory_checker(function, reference=DOUBLE, case=None):
    case, passing = case or case_of(), function.__code__.co_argcount == 2
    checker = checker_of(reference, case, function, passing=passing)
    return MemoryChecker(checker, Guards(case, passing), DEVICE)


def failure_of(check):
    with pytest.raises(Failure) as failure:
        check()
    return failure.value.cause, str(failure.value)


@pytest.fixture(params=["small", "large"])
def either_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr("solbench_repro.sandbox.wire.to_judge.LARGE_WORKLOAD_BYTES", 1)


def right(x, y):
    y.copy_(2 * x)


def adds(x, y):
    y += 2 * x


def skips_one(x, y):
    y.view(-1)[:-1] = 2 * x.view(-1)[:-1]


def keeps_one_maximum(x, y):
    right(x, y)
    y[0, 0] = torch.fmax(torch.empty_like(x)[0, 0] / 2 - 100, y[0, 0])


def allocates(function):
    def solution(x):
        function(x, y := torch.empty_like(x))
        return y

    return solution


def stores(at, size, into=1):
    def solution(x, y):
        right(x, y)
        ctypes.memset((x, y)[into].data_ptr() + at, 0, size)

    return solution


def copies_too_much(x, y):
    right(x, y)
    ctypes.memmove(y.data_ptr() + y.nbytes, x.data_ptr() + x.nbytes, 12)


def reads_too_much(x, y):
    beyond = ctypes.c_float.from_address(x.data_ptr() + x.nbytes).value
    y.copy_(2 * x + 0 * beyond)


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("function", [right, allocates(right), reads_too_much])
def test_a_right_solution_passes_at_the_cost_of_two_reference_calls(function):
    memory = memory_checker(function)
    before = memory._oracle.calls
    memory.check_candidate()
    assert memory._oracle.calls - before == 2


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize(
    ("function", "cause", "words"),
    [
        (adds, "needs_zeros", "its destinations"),
        (allocates(adds), "needs_zeros", "torch.empty"),
        (keeps_one_maximum, "needs_zeros", "Output y reaches 6.53e+35"),
        (skips_one, "unwritten_output", "1 of its 2,709 elements are never written, from [300, 8]"),
        (allocates(skips_one), "unwritten_output", "the source's own rule would have passed it"),
        (stores(4 * ROWS * WIDTH, 32), "write_outside", "up to 32 bytes past the end of output y"),
        (stores(-4, 4), "write_outside", "up to 4 bytes before the start of output y"),
        (stores(4 * ROWS * WIDTH, 1, into=0), "write_outside", "past the end of input x"),
        (copies_too_much, "write_outside", "up to 12 bytes past the end of output y"),
    ],
)
def test_a_fault_of_memory_is_named(function, cause, words):
    found, message = failure_of(memory_checker(function).check_candidate)
    assert found == cause and words in message


@pytest.mark.parametrize("dtype", ["int64", "int8", "uint8", "bool", "bfloat16", "complex64"])
def test_an_answer_that_equals_a_filler_is_told_from_an_unwritten_one(dtype):
    reference = f"def run(x):\n    return torch.where(x > 0, 123, -1).to(torch.{dtype})\n"

    def whole(x, y):
        y.copy_(torch.where(x > 0, 123, -1))

    def partial(x, y):
        whole(x[1:], y[1:])

    memory_checker(whole, reference, case_of(dtype)).check_candidate()
    check = memory_checker(partial, reference, case_of(dtype)).check_candidate
    assert failure_of(check)[0] == "unwritten_output"


def test_a_kernel_that_works_only_now_and_then_is_not_said_to_need_zeros():
    calls, last = count(), torch.zeros(ROWS, WIDTH)

    def now_and_then(x):
        if next(calls) % 5 in (0, 4):
            last.copy_(2 * x)
        return last.clone()

    assert failure_of(memory_checker(now_and_then).check_candidate)[0] == "wrong_values"


def lower_part(x, y):
    y.copy_(torch.where(torch.ones_like(x).tril().bool(), x, y))


def test_an_unwritten_element_fails_also_where_zero_is_the_answer():
    cause, words = failure_of(memory_checker(lower_part, TRIANGLE).check_candidate)
    assert cause == "unwritten_output" and "36 of its" in words


def test_a_reference_that_leaves_elements_unwritten_is_told_from_one_that_does_not():
    reference = "def run(x):\n    y = torch.empty_like(x)\n    y[1:] = 2 * x[1:]\n    return y\n"
    with DEVICE.filled_scratch(0):
        memory = memory_checker(allocates(lambda x, y: right(x[1:], y[1:])), reference)
    assert memory._reference_needs_zeros()
    assert not memory_checker(right)._reference_needs_zeros()


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize(
    ("function", "reference", "flags"),
    [(right, DOUBLE, []), (adds, DOUBLE, ["needs_zeros"]), (lower_part, TRIANGLE, ["needs_zeros"])],
)
def test_promised_zeros_may_be_relied_on(function, reference, flags):
    memory = memory_checker(function, reference, case_of(promises_zeros=True))
    memory.check_candidate()
    assert list(memory.check_promised_zeros()) == flags


def test_promised_zeros_do_not_excuse_an_element_that_is_never_zero():
    memory = memory_checker(skips_one, case=case_of(promises_zeros=True))
    assert failure_of(memory.check_promised_zeros)[0] == "unwritten_output"


def test_nor_does_a_tolerance_that_is_larger_than_the_output():
    def small(x, y):
        y[:-1] = (3 + x[:-1].tanh()) / 1e4

    case = case_of(promises_zeros=True)
    memory = memory_checker(small, "def run(x):\n    return (3 + x.tanh()) / 1e4\n", case)
    assert failure_of(memory.check_promised_zeros)[0] == "unwritten_output"


def test_an_element_that_is_left_out_only_on_some_draws_is_no_unwritten_one():
    def breaks_a_tie(x, y):
        y.copy_(torch.where(x == x.max(), y, 2 * x))

    memory = memory_checker(breaks_a_tie, case=case_of(promises_zeros=True))
    assert list(memory.check_promised_zeros()) == ["needs_zeros"]


def replay_checker(function):
    """Its arguments lie side by side, and 4,096 bytes follow them."""
    case, passing = case_of(), function.__code__.co_argcount == 2
    arguments = Arguments.of([torch.empty(ROWS, WIDTH)])
    arena = torch.zeros((1 + passing) * arguments.size + 4096, dtype=torch.uint8)
    given = {"kind": ReplayChecker, "arena": arena, "more": [arguments.described]}
    guards = Guards(case, passing)
    guards.recorded_bytes = len(arena)
    checker = checker_of(DOUBLE, case, function, passing=passing, **given)
    return MemoryChecker(checker, guards, DEVICE)


def fits_other_inputs(x, y):
    stores(y.nbytes, 4)(x + 1, y)


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (adds, "needs_zeros"),
        (skips_one, "unwritten_output"),
        (stores(4 * ROWS * WIDTH + 1000, 4), "write_outside"),
        (stores(4 * ROWS * WIDTH, 4, into=0), "write_outside"),
        (allocates(adds), "not_replayable"),
        (fits_other_inputs, "wrong_values"),
    ],
)
def test_a_replay_accuses_only_where_its_recording_cannot_be_at_fault(function, cause):
    replay_checker(right).check_replay()
    assert failure_of(replay_checker(function).check_replay)[0] == cause


def test_what_lies_in_no_hole_remains():
    regions, holes = [Region(10, 10), Region(30, 10)], [Region(5, 7), Region(15, 2), Region(30, 10)]
    assert without(regions, holes) == [Region(12, 3), Region(17, 3)]


COUNTS = """import torch
def run(x, y):
    assert not y.any()
    y += (x > 0).long()
"""


def test_a_crash_without_the_promised_zeros_is_only_flagged(on_shared_judge):  # noqa: F811
    reference = "def run(x):\n    return (x > 0).long()\n"
    tensors = {"inputs": {"x": tensor("n")}, "outputs": {"y": tensor("n", dtype="int64")}}
    folder = write_problem("p", (8, 16), config={"iterations": 3}, reference=reference, **tensors)
    evaluation = on_shared_judge(folder, COUNTS)
    assert causes(evaluation) == [None, None]
    assert all("needs_zeros" in item.warnings for item in evaluation.evidence)


OVERRUNS = """import ctypes
def run(x, weight, y):
    y.copy_(x @ weight)
    if len(x) == 7:
        ctypes.memset(y.data_ptr() + y.nbytes, 0, 8)
"""


def test_try_finds_a_write_outside_and_a_released_bundles_rules_do_not(evaluation):
    problem, solution, options = load_code(write_problem("p", (7, 8)), OVERRUNS)
    assert [it.cause for it in try_solution(problem, solution, options)] == ["write_outside", None]
    method = evaluation.setup.method.model_copy(update={"correctness": None})
    rerun = replace(options, rerun_of=evaluation.setup.model_copy(update={"method": method}))
    assert [it.cause for it in try_solution(problem, solution, rerun)] == [None, None]


def test_an_output_of_one_number_can_be_unwritten_too():
    case = replace(case_of(), outputs=[OutputPlan("y", "float32", [])])
    memory = memory_checker(lambda x, y: None, "def run(x):\n    return x.sum()\n", case)
    assert failure_of(memory.check_candidate)[0] == "unwritten_output"


def test_further_draws_prove_an_error_that_three_only_suggest():
    x, y = InputPlan("x", "float32", [512]), OutputPlan("y", "float32", [512])
    case = CasePlan("u", {}, {}, [x], [y], ErrorBounds(1e-2, 1e-2, 0, 0.99, None, False))
    checker = checker_of("def run(x):\n    return x + 0\n", case, lambda x: x + torch.eye(512)[7])
    checker.open(0, checks=2)
    checker.call("third", check=True)
    with pytest.raises(Failure, match=r"same places, such as \[7\]"):
        MemoryChecker(checker, Guards(case, False), DEVICE).check_candidate()
