"""Resolving a problem and a solution into the plan and the attempt that a judge takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from solbench_repro.choices import Baseline, Pass, ProtocolName
from solbench_repro.errors import InputError
from solbench_repro.evaluation.judge_session import JudgeSession
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.problem import Definition, Problem, Solution
from solbench_repro.problem.c_entry import c_arguments, c_entry_point
from solbench_repro.problem.loading import Case
from solbench_repro.problem.readers import gpu_mode
from solbench_repro.problem.readers.adapted import NAMED_INPUTS
from solbench_repro.problem.solution import CompileOptions
from solbench_repro.sandbox.wire.plans import (
    SPLITS_PASSES,
    WORKLOAD_NUMBER,
    Attempt,
    Binding,
    BuildPlan,
    CasePlan,
    CorrectnessRules,
    CParameter,
    CSignature,
    ErrorBounds,
    InputKind,
    InputPlan,
    OutputPlan,
    Plan,
    Program,
    Wrapper,
)

# SOL-ExecBench gives nvcc no flags at all when compile_options is absent, unlike when it is {}.
_NO_COMPILE_OPTIONS = CompileOptions(cuda_cflags=[])


def stage_plan(judge: JudgeSession, problem: Problem, options: RunOptions) -> Plan:
    """Also puts the problem's safetensors files where the judge finds them."""
    definition, config, staging = problem.definition, problem.config, judge.staging
    staging.put(staging.shown, problem.tensor_files())

    def locate(portable_name: str) -> str:
        return judge.runtime.visible_path(staging, staging.shown / portable_name)

    has_tf32 = bool(config.baseline and config.baseline.has_tf32)
    return Plan(
        reference=_reference_program(definition, config.baseline),
        op_type=definition.op_type,
        custom_inputs_entrypoint=definition.custom_inputs_entrypoint,
        cases=[
            replace(
                _case_plan(definition, case, locate, options.correctness),
                baseline_has_tf32=has_tf32,
            )
            for case in (*problem.cases, *problem.tests)
        ],
        seed=config.seed,
        warmups=config.warmup_runs,
        gated=options.protocol == ProtocolName.GATED,
        strict=options.strict,
        check_entrypoint=definition.check_entrypoint,
        correctness=options.correctness,
    )


def pass_scalars(passes: Pass) -> dict[str, int]:
    """Beside the axes, for a problem in plain Python."""
    return {} if passes is Pass.FORWARD else {SPLITS_PASSES: int(passes is Pass.BACKWARD)}


def _reference_program(definition: Definition, baseline: Baseline | None) -> Program:
    is_compiled = bool(baseline and baseline.is_compiled)
    # The problem's own function is compiled, and not the code that puts its arguments together.
    is_direct = is_compiled and definition.has_signature
    return Program(
        {"reference.py": definition.reference},
        "reference.py",
        "reference" if is_direct else "run",
        may_build_inline=definition.inline_builds,
        modules=definition.reference_modules,
        has_signature=is_direct,
        uses_torch_compile=is_compiled,
        allows_tf32=bool(baseline and baseline.has_tf32),
    )


def attempt_of(
    problem: Problem, solution: Solution, options: RunOptions, nonce: str, cores: Sequence[int] = ()
) -> Attempt:
    program = solution_program(problem, solution)
    return Attempt(program, nonce, options.timeout, options.compile_timeout, list(cores))


def build_plan(solution: Solution) -> BuildPlan:
    spec = solution.spec
    flags = spec.compile_options or _NO_COMPILE_OPTIONS
    targets = ["B200" if "B200" in name.upper() else "LOCAL" for name in spec.target_hardware]
    binding = Binding(spec.binding or Binding.TORCH) if spec.is_cpp else Binding.INLINE
    return BuildPlan(targets, flags.cflags, flags.cuda_cflags, flags.ld_flags, binding, spec.units)


def solution_program(problem: Problem, solution: Solution) -> Program:
    spec, definition = solution.spec, problem.definition
    is_compiled = spec.is_cpp or (solution.builds_inline and definition.inline_builds)
    wrapper = definition.solution_wrapper
    is_reference = solution.files.get(spec.entry_file) == definition.reference
    # A GPU MODE submission imports its task's files.
    has_modules = is_reference or gpu_mode.is_task(definition.reference)
    if definition.has_signature and (spec.is_cpp or spec.destination_passing_style):
        raise InputError(
            f"{definition.name} passes its arguments as Python does, so {solution.name} must be "
            "Python that returns its outputs. Call it from such a function, as with torch's `load`."
        )
    return Program(
        files=solution.files,
        entry_file=spec.entry_file,
        entry_function=spec.entry_function,
        destination_passing=spec.destination_passing_style,
        build=build_plan(solution) if is_compiled else None,
        c_signature=_c_signature(solution, definition),
        wrapper=Wrapper(definition.reference, wrapper) if wrapper else None,
        may_build_inline=definition.inline_builds,
        modules=definition.reference_modules if has_modules else {},
        has_signature=definition.has_signature and not is_reference,
    )


def _c_signature(solution: Solution, definition: Definition) -> CSignature | None:
    if (function := c_entry_point(solution)) is None:
        return None
    arguments = c_arguments(function, definition, solution.spec.entry_point)
    return CSignature([CParameter(*argument) for argument in arguments], function.returns_status)


def _case_plan(
    definition: Definition, case: Case, locate: Callable[[str], str], rules: CorrectnessRules
) -> CasePlan:
    tolerance, variant = case.workload.tolerance, case.workload.solbench_variant
    definition = case.workload.narrowed(definition)
    is_fitted = tolerance.bound == "fitted" and rules is not CorrectnessRules.V1
    return CasePlan(
        uuid=case.workload.uuid,
        axes=case.axes,
        scalars={
            name: source.value
            for name, source in case.workload.inputs.items()
            if source.type == "scalar"
        }
        | ({WORKLOAD_NUMBER: variant.number} if variant else {})
        | pass_scalars(definition.passes),
        inputs=[_input_plan(definition, case, name, locate) for name in definition.inputs],
        outputs=[
            OutputPlan(name, spec.dtype, spec.resolve_shape(case.axes))
            for name, spec in definition.outputs.items()
        ],
        tolerance=ErrorBounds(
            atol=tolerance.max_atol,
            rtol=tolerance.max_rtol,
            # The default is meant for floats: it would let index 1,000 pass for 1,009.
            integer_rtol=tolerance.max_rtol if "max_rtol" in tolerance.model_fields_set else 0,
            matched_ratio=tolerance.fitted_ratio if is_fitted else tolerance.required_matched_ratio,
            error_cap=tolerance.max_error_cap,
            allow_negative_inf=tolerance.allow_negative_inf,
            takes_larger=tolerance.bound == "larger",
            is_fitted=is_fitted,
        ),
        more_checked_calls=tolerance.more_checked_calls,
        promises_zeros=not (
            definition.custom_inputs_entrypoint == NAMED_INPUTS or tolerance.bound == "larger"
        ),
        splits_passes=definition.passes is Pass.BACKWARD,
    )


def _input_plan(
    definition: Definition, case: Case, name: str, locate: Callable[[str], str]
) -> InputPlan:
    spec, source = definition.inputs[name], case.workload.inputs.get(name)
    kind = InputKind(source.type) if source else InputKind.RANDOM
    plan = InputPlan(name, spec.dtype, spec.resolve_shape(case.axes), kind, spec.description or "")
    if source and source.type == "scalar":
        return replace(plan, value=source.value)
    if source and source.type == "safetensors":
        file = locate(case.tensor_files[name].portable_name)
        return replace(plan, file=file, tensor_key=source.tensor_key)
    return plan
