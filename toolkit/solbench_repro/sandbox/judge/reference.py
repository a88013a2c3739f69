"""The problem's own code, which runs in the judge: inputs and the answers to them."""

import copy
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..shared.devices import ComputeDevice
from ..shared.diagnosis import describe
from ..shared.layouts import torch_dtype
from ..shared.outputs import unpack_outputs
from ..shared.problem_modules import provide_modules
from ..shared.programs import import_file, write_files
from ..wire.plans import CasePlan, CorrectnessRules, ErrorBounds, InputKind, OutputPlan, Plan
from ..wire.verdicts import Cause, Errors, Failure
from .arithmetic import Change
from .backstops import Backstops
from .comparison import MatchedCall, OutputBound, WrongValues, compare_outputs
from .fitting import Fit
from .inputs import USUAL, InputSource, Variation
from .means import require_means
from .own_check import OwnCheck
from .recurrence import Recurrence
from .ties import without_ties
from .updates import Update

_MOST_GROWTH = 4
_UNINITIALISED = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)


@dataclass
class Findings:
    """What the dry run has found of one workload, by which all its calls are then judged."""

    written: dict[int, float] = field(default_factory=dict)
    """By its position, each input that the reference writes, with the share that it changes."""
    changed: list[int] = field(default_factory=list)
    """Those positions, and those of written inputs that it also returns."""
    fits: list[Fit] = field(default_factory=list)
    backstops: Backstops = field(default_factory=Backstops)
    recurrence: Recurrence = field(default_factory=Recurrence)
    updates: list[Update] = field(default_factory=list)


class _ZeroedBuffers(torch.overrides.TorchFunctionMode):
    """What a buffer among the inputs happens to hold is no variation, and may be NaN."""

    def __init__(self) -> None:
        super().__init__()
        self._made: set[StorageWeakRef] = set()

    def is_untouched(self, value: Any) -> bool:
        is_unwritten = self._made and torch.is_tensor(value) and not value._version
        return bool(is_unwritten) and StorageWeakRef(value.untyped_storage()) in self._made

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        if func in _UNINITIALISED:
            made.untyped_storage().fill_(0)
            self._made.add(StorageWeakRef(made.untyped_storage()))
        return made


class ReferenceModule:
    def __init__(self, plan: Plan, device: ComputeDevice, folder: Path):
        program = plan.reference
        write_files(program.files, folder)
        provide_modules(program.modules)
        try:
            self.module = import_file("problem_reference", folder / program.entry_file)
        except (Exception, SystemExit) as error:
            raise Failure(Cause.REFERENCE_FAILED, describe(error)) from None
        self.plan = plan
        self.device = device
        self.findings = [Findings() for _ in plan.cases]

    def for_case(self, case: CasePlan) -> "ReferenceModule":
        """For a workload that its plan lacks, without importing it again."""
        other = copy.copy(self)
        other.plan, other.findings = replace(self.plan, cases=[case]), [Findings()]
        return other


def false_declaration(plan: OutputPlan, expected: torch.Tensor) -> str:
    """Empty if the reference's output is as declared."""
    if (expected.dtype, list(expected.shape)) == (torch_dtype(plan.dtype), plan.shape or []):
        return ""
    return (
        f"Output {plan.name} is declared as {plan.dtype} {plan.shape or []}, but the reference "
        f"returns {expected.dtype} {list(expected.shape)}. Mend the declaration, or convert the "
        "reference's result."
    )


class Oracle:
    """One workload's questions and answers."""

    def __init__(self, reference: ReferenceModule, case: CasePlan, seed: str):
        self.case = case
        self.module = reference.module
        self.findings = reference.findings[reference.plan.cases.index(case)]
        self._seed = seed
        self._declared = [output.name for output in case.outputs]
        self.calls = 0
        self.buffers: set[int] = set()
        """The positions of the last draw's inputs that were only allocated, to be written to."""
        self._run = reference.module.run
        self._device = reference.device
        plan = reference.plan
        self.rules = plan.correctness
        self.is_current = self.rules is not CorrectnessRules.V1
        self._has_buffers = self.is_current and any(
            "empty" in code
            for code in (*plan.reference.files.values(), *plan.reference.modules.values())
        )
        check = plan.check_entrypoint and getattr(reference.module, plan.check_entrypoint)
        self._own_check = OwnCheck(check) if check else None
        entrypoint = plan.custom_inputs_entrypoint
        is_custom = any(source.kind is InputKind.CUSTOM for source in case.inputs)
        custom = getattr(reference.module, entrypoint) if entrypoint and is_custom else None
        try:
            self._source = InputSource(case, seed, self._device.torch_device, plan.op_type, custom)
        except Exception as error:
            raise Failure(Cause.INPUTS_FAILED, describe(error)) from None

    @property
    def written_inputs(self) -> list[int]:
        """The positions of those that the reference writes. They follow the declared outputs."""
        return list(self.findings.written)

    @property
    def output_names(self) -> list[str]:
        written = (self.case.inputs[at].name for at in self.findings.written)
        return [
            *self._declared,
            *(f"{name} (an input that the reference writes)" for name in written),
        ]

    def inputs(self, occasion: str, variation: Variation = USUAL) -> list[Any]:
        try:
            made = _ZeroedBuffers()
            with made if self._has_buffers else nullcontext():
                values = self._source.draw(occasion, variation)
            self.buffers = {at for at, value in enumerate(values) if made.is_untouched(value)}
            self._device.synchronize()
        except torch.OutOfMemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise Failure(Cause.INPUTS_FAILED, describe(error)) from None
        return values

    def expected(self, inputs: list[Any]) -> list[torch.Tensor]:
        """The reference may modify `inputs`."""
        self.calls += 1
        try:
            # As they were given, since the call may reshape its own in place.
            written = [inputs[at].detach() for at in self.findings.written]
            result = self._run(*inputs)
            outputs = unpack_outputs(result, self.case.outputs) if self.case.outputs else []
            self._device.synchronize()
        except torch.OutOfMemoryError:
            raise
        except Failure as failure:
            raise Failure(Cause.REFERENCE_FAILED, f"The reference: {failure}") from None
        except (Exception, SystemExit) as error:
            raise Failure(Cause.REFERENCE_FAILED, describe(error)) from None
        return self.on_device(outputs + written)

    def on_device(self, outputs: list[torch.Tensor]) -> list[torch.Tensor]:
        return [output.detach().to(self._device.torch_device) for output in outputs]

    @property
    def has_own_check(self) -> bool:
        return self._own_check is not None

    @property
    def checks_history(self) -> bool:
        return bool(self._own_check and self._own_check.takes_history)

    def kept_for_check(self, inputs: list[Any]) -> list[Any]:
        """What `compare` needs of them, safe from the reference."""
        if self._own_check:
            return [value.clone() if torch.is_tensor(value) else value for value in inputs]
        kept = inputs if any(fit.allows_ties or fit.rtol for fit in self.findings.fits) else []
        return [
            it.detach().clone().requires_grad_(it.requires_grad)
            if at in self.findings.changed
            else it
            for at, it in enumerate(kept)
        ]

    def by_name(self, kept: list[Any]) -> dict[str, Any]:
        return {plan.name: value for plan, value in zip(self.case.inputs, kept, strict=False)}

    def compare(
        self,
        kept: list[Any],
        actual: list[torch.Tensor],
        expected: list[torch.Tensor],
        *,
        tolerance: ErrorBounds | None = None,
        history: list[Any] | None = None,
        occasion: str | None = None,
        ties: bool = True,
    ) -> Errors:
        """Return the errors reached, or raise the Failure. A problem's own check measures none.

        With the `occasion` of its draw, a call counts towards errors that recur in one place.
        """
        names, checked = self.output_names, self._own_checked(expected)
        if self._own_check:
            own = names[:checked], kept, actual[:checked], expected[:checked]
            self._own_check.require(*own, [] if history is None else history)
            if checked == len(expected):
                return Errors(is_measured=False)
        bounds, rtols = self.bounds(expected, tolerance), [it.rtol for it in self.findings.fits]
        again = partial(self._answer_again, kept)
        try:
            try:
                errors = compare_outputs(names, actual, expected, bounds, checked)
            except WrongValues:
                may_tie = ties and kept and not self._own_check
                if not (may_tie and (found := without_ties(actual, expected, bounds, again))):
                    raise
                errors = compare_outputs(names, found[0], expected, bounds)
                errors = replace(errors, tied_ratio=found[1])
            if occasion and not self._own_check:
                call = MatchedCall(names, actual, expected, bounds, errors)
                self.findings.recurrence.follow(self._seed, occasion, call)
                self.findings.backstops.require(call)
                require_means(call, self.findings.fits, again)
                for update in self.findings.updates:
                    update.require(call, kept)
        except Failure as failure:
            failure.errors = failure.errors and replace(failure.errors, fitted_rtols=rtols)
            raise
        return Errors(is_measured=False) if self._own_check else replace(errors, fitted_rtols=rtols)

    def _answer_again(self, kept: list[Any], change: Change | None) -> list[torch.Tensor]:
        inputs = self.kept_for_check(kept)
        if change:
            change(inputs)
        return self.expected(inputs)

    def bounds(
        self, expected: list[torch.Tensor], tolerance: ErrorBounds | None = None
    ) -> list[OutputBound]:
        """`tolerance` is the workload's own, widened for larger values."""
        usual = self.case.tolerance
        tolerance = tolerance or usual
        growth = min(tolerance.atol / usual.atol, _MOST_GROWTH) if usual.atol else 1
        shares = [1.0] * len(self._declared) + [*self.findings.written.values()]
        bounds = []
        for at, (output, share) in enumerate(zip(expected, shares, strict=True)):
            own = tolerance
            if at >= len(self._declared):
                # One row of a cache is far less than the share that may miss.
                ratio = 1 - share * (1 - own.matched_ratio)
                own = replace(own, matched_ratio=ratio, allow_negative_inf=True)
            if self.is_current and not (output.is_floating_point() or output.is_complex()):
                own = replace(own, atol=0, integer_rtol=0)
            fits = self.findings.fits
            bounds.append(fits[at].bound(own, output, growth) if fits else OutputBound(own))
        return bounds

    def would_pass(
        self,
        kept: list[Any],
        guess: list[torch.Tensor],
        expected: list[torch.Tensor],
        *,
        ties: bool = False,
    ) -> bool:
        with suppress(Failure):
            self.compare(kept, guess, expected, ties=ties)
            return True
        return False

    def own_check_accepts(
        self, kept: list[Any], guess: list[torch.Tensor], expected: list[torch.Tensor]
    ) -> bool:
        checked = self._own_checked(expected)
        return self.would_pass(kept, [*guess[:checked], *expected[checked:]], expected)

    def _own_checked(self, expected: list[torch.Tensor]) -> int:
        """It gets what the reference returns, or else the inputs that it writes."""
        return (len(self._declared) or len(expected)) if self._own_check else 0

    def require_finite(self, expected: list[torch.Tensor]) -> None:
        """No answer could match one that is not."""
        if self._own_check:
            return
        for at, (name, output) in enumerate(zip(self.output_names, expected, strict=True)):
            tolerance = self.case.tolerance
            if at >= len(self._declared):
                tolerance = replace(tolerance, allow_negative_inf=True)
            try:
                compare_outputs([name], [output], [output], tolerance)
            except Failure as failure:
                is_nan = failure.errors and failure.errors.has_nan
                remedy = (
                    "NaN. Have the problem draw inputs within its domain: in its own Python, or "
                    "for a definition.json with a custom_inputs_entrypoint."
                    if is_nan
                    else "an infinity. If it is -inf and meant, set allow_negative_inf in a "
                    "plain problem's TOLERANCE or in workload.jsonl, which `problems convert` "
                    "writes for any format; else draw inputs that do not overflow."
                )
                words = f"The reference's own output {name} holds {remedy}"
                raise Failure(Cause.REFERENCE_FAILED, words) from None
