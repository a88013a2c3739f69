"""Evaluating on another host. A local executor works there, and its results are checked here."""

import re
import secrets
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cached_property, partial
from pathlib import Path

from solbench_repro import __version__
from solbench_repro.bundle import Bundle, generate_key, self_check
from solbench_repro.bundle.contents import Evaluation, bundle_contents
from solbench_repro.bundle.self_check import SelfCheckError
from solbench_repro.errors import InputError, MachineError, SolbenchError
from solbench_repro.evaluation.executors import Assignment, Deliver, Given, Result
from solbench_repro.evaluation.executors.local import LocalExecutor, open_local, would_make_on
from solbench_repro.evaluation.executors.unsigned import decode_result, encode_result
from solbench_repro.evaluation.machine import locked_recipe
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluation.placing import options_there, problem_there
from solbench_repro.evaluation.setups import MachineFacts, planned_method
from solbench_repro.evaluation.signing import Destination
from solbench_repro.evaluation.trying import TriedWorkload
from solbench_repro.problem import Problem, Solution
from solbench_repro.problem.libraries import foreign_imports
from solbench_repro.record.setup import Distribution
from solbench_repro.remote import shelf
from solbench_repro.remote.calls import decode, encode
from solbench_repro.remote.hosts import FarHost, reach
from solbench_repro.remote.serving import VISIT
from solbench_repro.reporting import SILENT, Reporter
from solbench_repro.runtime.staging import evaluator_digest

_Inputs = tuple[Problem, Solution]
_ATTACHMENT = r"(evidence|image|image/wheels)/\w[\w.+!-]{0,200}"


class _Way(StrEnum):
    IN_TURN = auto()
    INTERLEAVED = auto()
    SEARCH = auto()


@dataclass(frozen=True)
class SentAssignment:
    slot: str
    is_optional: bool
    needs_compiler: bool
    digest: str

    def load(self) -> _Inputs:
        inputs: _Inputs = decode(_Inputs, shelf.place_of(self.digest).read_bytes())
        return inputs


class SshExecutor:
    def __init__(self, far: FarHost, handle: str, options: RunOptions, reporter: Reporter):
        self._far = far
        self._handle = handle
        self._options = options
        self._reporter = reporter

    def would_make(self, assignment: Assignment, earlier: Bundle) -> bool:
        return would_make_on(self._machines, self._options, assignment, earlier, self._imported)

    def _imported(self, solution: Solution) -> list[Distribution]:
        # The usual solution costs no round trip.
        if not foreign_imports(solution):
            return []
        return self._far.call(distributions_there, self._handle, solution)

    def prepare(self, assignments: Sequence[Assignment]) -> None:
        if sent := [self._send(one) for one in assignments]:
            self._far.call(prepare_there, self._handle, sent, self._reporter)

    def check(self, assignment: Assignment) -> list[TriedWorkload]:
        return self._far.call(check_there, self._handle, self._send(assignment), self._reporter)

    def evaluate(self, assignments: Sequence[Given], deliver: Deliver[Given]) -> None:
        self._evaluate(assignments, deliver, _Way.IN_TURN)

    def interleave(self, assignments: Sequence[Given], deliver: Deliver[Given]) -> None:
        self._evaluate(assignments, deliver, _Way.INTERLEAVED)

    def search(self, assignments: Sequence[Given]) -> Generator[tuple[Given, Result], None, None]:
        """One call for each, so that the caller may stop after any. The far side works ahead."""
        self.prepare(assignments[1:])
        for assignment in assignments:
            results: list[tuple[Given, Result]] = []
            self._evaluate([assignment], partial(_note, results), _Way.SEARCH)
            yield from results

    def _evaluate(self, assignments: Sequence[Given], deliver: Deliver[Given], way: _Way) -> None:
        sent, pending = [], {}
        for assignment in assignments:
            try:
                sent.append(self._send(assignment))
                pending[assignment.slot.encode()] = assignment
            except InputError as error:
                deliver(assignment, error)

        def take(item: bytes) -> None:
            slot, _, data = item.partition(b"\0")
            if (assignment := pending.pop(slot, None)) is None:
                self._far.give_up("it sent a result that was not asked for")
            deliver(assignment, self._accept(data, assignment))

        # Readies the signing while the far side imports torch, and not after the last trial.
        self._far.call(
            evaluate_there,
            self._handle,
            sent,
            way,
            self._reporter,
            meanwhile=self_check.prepare,
            take_item=take,
        )
        if pending:
            self._far.give_up("it left out a result")

    @cached_property
    def _machines(self) -> list[MachineFacts]:
        return [replace(it, remote=True) for it in self._far.call(machines_there, self._handle)]

    def _send(self, assignment: Assignment) -> SentAssignment:
        problem, solution = assignment.load()
        inputs = encode(_Inputs, (problem_there(self._far, problem, self._reporter), solution))
        digest = self._far.send_before_next_call(inputs)
        return SentAssignment(
            assignment.slot, assignment.is_optional, solution.needs_compiler, digest
        )

    def _accept(self, data: bytes, assignment: Assignment) -> Result:
        try:
            result = decode_result(data, assignment)
            if isinstance(result, Evaluation):
                result = replace(result, setup=result.setup.model_copy(update={"remote": True}))
                _check(result, self._options)
        except MachineError:
            raise
        except (SolbenchError, ValueError, LookupError, ArithmeticError) as error:
            self._reporter.detail(str(error))
            self._far.give_up(
                "it sent a result that does not hold together, so that is not signed; -v says why"
            )
        return result


def _note(results: list[tuple[Given, Result]], assignment: Given, result: Result) -> None:
    results.append((assignment, result))


def _check(evaluation: Evaluation, options: RunOptions) -> None:
    """It must be what was asked for, and pass all that `verify` will check."""
    setup, locked = evaluation.setup, locked_recipe(options)
    image, protocol = setup.runtime.image, options.protocol or setup.method.protocol
    as_asked = (
        (setup.harness_version, setup.evaluator_digest) == (__version__, evaluator_digest())
        and setup.method.planned == planned_method(evaluation.problem, options, protocol)
        and (image and image.recipe_digest) == (locked and locked.digest)
        and (image and image.layer_digest) == (locked and locked.layer and locked.layer.digest)
        and options.runtime in (None, setup.runtime.name)
    )
    if not as_asked:
        raise ValueError("It was not measured as was asked.")
    own_files, _ = bundle_contents(replace(evaluation, attachments={}))
    for name in evaluation.attachments:
        if name in own_files or not re.fullmatch(_ATTACHMENT, name):
            raise ValueError(f"It may not attach {name!r}.")
    with tempfile.TemporaryDirectory(prefix="solbench-check-") as name:
        throwaway = Destination(generate_key(Path(name, "key")), None, Path(name), False, None)
        try:
            # Writing verifies.
            throwaway.write(evaluation, SILENT)
        except SelfCheckError as error:
            # Not this tool's fault: it wrote what the far side sent.
            raise ValueError(_first_cause(error)) from error


def _first_cause(error: BaseException) -> BaseException:
    while isinstance(error, SelfCheckError) and error.__cause__:
        error = error.__cause__
    return error.__cause__ or error


@contextmanager
def open_ssh(
    options: RunOptions, lock_required: bool, reporter: Reporter, *, many: bool
) -> Iterator[SshExecutor]:
    assert options.host is not None
    with reach(options.host, options.remote_python, reporter) as far:
        handle = far.call(open_there, options_there(far, options), lock_required, many, reporter)
        try:
            yield SshExecutor(far, handle, options, reporter)
        finally:
            try:
                if far.is_usable:
                    far.call(close_there, handle, reporter)
            except MachineError as error:
                # The results have arrived, and are worth signing.
                reporter.note(str(error))


def open_there(options: RunOptions, lock_required: bool, many: bool, reporter: Reporter) -> str:
    """Returns a handle, since one connection may serve several executors."""
    visit, handle = VISIT.get(), secrets.token_hex(8)
    cleanup = visit.cleanup.enter_context(ExitStack())
    executor = cleanup.enter_context(open_local(options, lock_required, reporter, many=many))
    visit.held[handle] = executor, cleanup
    return handle


def machines_there(handle: str) -> list[MachineFacts]:
    return _held(handle).facts


def distributions_there(handle: str, solution: Solution) -> list[Distribution]:
    return _held(handle).distributions(solution)


def prepare_there(handle: str, assignments: list[SentAssignment], reporter: Reporter) -> None:
    _held(handle).prepare(assignments)


def check_there(handle: str, assignment: SentAssignment, reporter: Reporter) -> list[TriedWorkload]:
    return _held(handle).check(assignment)


def evaluate_there(
    handle: str, assignments: list[SentAssignment], way: _Way, reporter: Reporter
) -> None:
    emit, executor = VISIT.get().emit, _held(handle)

    def send(assignment: SentAssignment, result: Result) -> None:
        emit(f"{assignment.slot}\0".encode() + encode_result(result))

    if way is _Way.SEARCH:
        for finished in executor.search(assignments):
            send(*finished)
    else:
        (executor.interleave if way is _Way.INTERLEAVED else executor.evaluate)(assignments, send)


def close_there(handle: str, reporter: Reporter) -> None:
    VISIT.get().held.pop(handle)[1].close()


def _held(handle: str) -> LocalExecutor:
    executor: LocalExecutor = VISIT.get().held[handle][0]
    return executor
