"""Resolving a problem and a solution into the plain job that a judge takes."""

from collections.abc import Callable, Sequence

from solbench_repro.choices import ProtocolName
from solbench_repro.evaluation.judge_session import JudgeSession
from solbench_repro.evaluation.options import RunOptions
from solbench_repro.evaluator.job import BuildPlan, CasePlan, InputPlan, Job, Program
from solbench_repro.problem import Definition, Problem, Solution
from solbench_repro.problem.loading import Case
from solbench_repro.problem.solution import CompileOptions

# SOL-ExecBench gives nvcc no flags at all when compile_options is absent, unlike when it is {}.
_NO_COMPILE_OPTIONS = CompileOptions(cuda_cflags=[])


def stage_job(
    judge: JudgeSession,
    problem: Problem,
    solution: Solution,
    options: RunOptions,
    *,
    nonce: str,
    cores: Sequence[int] = (),
) -> Job:
    """Also puts the problem's safetensors files where the judge finds them."""
    definition, config, staging = problem.definition, problem.config, judge.staging
    staging.put(staging.shown, problem.tensor_files())

    def locate(portable_name: str) -> str:
        return judge.runtime.visible_path(staging, staging.shown / portable_name)

    return {
        "gated": options.protocol == ProtocolName.GATED,
        "strict": options.strict,
        "seed": f"{config.seed}/{nonce}",
        "warmups": config.warmup_runs,
        "iterations": config.iterations,
        "timeout": options.timeout,
        "compile_timeout": options.compile_timeout,
        "op_type": definition.op_type,
        "custom_inputs_entrypoint": definition.custom_inputs_entrypoint,
        "reference": {
            "files": {"reference.py": definition.reference},
            "entry_file": "reference.py",
            "entry_function": "run",
            "destination_passing": False,
            "build": None,
        },
        "solution": solution_program(solution),
        "cases": [_case_plan(definition, case, locate) for case in problem.cases],
        "cores": list(cores),
    }


def solution_program(solution: Solution) -> Program:
    spec = solution.spec
    flags = spec.compile_options or _NO_COMPILE_OPTIONS
    build: BuildPlan = {
        "targets": list(spec.target_hardware),
        "cflags": flags.cflags,
        "cuda_cflags": flags.cuda_cflags,
        "ld_flags": flags.ld_flags,
    }
    return {
        "files": solution.files,
        "entry_file": spec.entry_file,
        "entry_function": spec.entry_function,
        "destination_passing": spec.destination_passing_style,
        "build": build if spec.is_cpp else None,
    }


def _case_plan(definition: Definition, case: Case, locate: Callable[[str], str]) -> CasePlan:
    tolerance = case.workload.tolerance
    inputs = [_input_plan(definition, case, name, locate) for name in definition.inputs]
    return {
        "uuid": case.workload.uuid,
        "axes": case.axes,
        "scalars": {
            name: source.value
            for name, source in case.workload.inputs.items()
            if source.type == "scalar"
        },
        "inputs": inputs,
        "outputs": [
            {"name": name, "dtype": spec.dtype, "shape": spec.resolve_shape(case.axes)}
            for name, spec in definition.outputs.items()
        ],
        "tolerance": {
            "atol": tolerance.max_atol,
            "rtol": tolerance.max_rtol,
            # The default is meant for floats: it would let index 1,000 pass for 1,009.
            "integer_rtol": tolerance.max_rtol if "max_rtol" in tolerance.model_fields_set else 0,
            "matched_ratio": tolerance.required_matched_ratio,
            "error_cap": tolerance.max_error_cap,
            "allow_negative_inf": tolerance.allow_negative_inf,
        },
    }


def _input_plan(
    definition: Definition, case: Case, name: str, locate: Callable[[str], str]
) -> InputPlan:
    spec, source = definition.inputs[name], case.workload.inputs.get(name)
    plan: InputPlan = {
        "name": name,
        "dtype": spec.dtype,
        "shape": spec.resolve_shape(case.axes),
        "description": spec.description or "",
        "kind": source.type if source else "random",
    }
    if source and source.type == "scalar":
        plan["value"] = source.value
    elif source and source.type == "safetensors":
        plan["file"] = locate(case.tensor_files[name].portable_name)
        plan["tensor_key"] = source.tensor_key
    return plan
