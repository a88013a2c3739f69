"""Compiling a small kernel in each language for an image's target. It needs no GPU."""

from pathlib import Path

from solbench_repro.errors import InputError, MachineError
from solbench_repro.evaluator.job import BuildPlan, Program
from solbench_repro.image.recipes import Recipe
from solbench_repro.locations import shipped
from solbench_repro.reporting import Reporter
from solbench_repro.runtime.interface import JudgeLost, Runtime
from solbench_repro.runtime.staging import open_staging

_SECONDS = 1200
_LIBRARIES = {"cudnn": ["-lcudnn"], "cublas": ["-lcublas"]}


def smoke_test(recipe: Recipe, runtime: Runtime, reporter: Reporter) -> None:
    """In the same sandbox and through the same code as a solution."""
    target = recipe.gpu_target
    architecture = target.architecture.removeprefix("sm_") if target else None
    languages = [name for name in recipe.languages if name not in recipe.unsupported]
    with open_staging() as staging:
        staging.put_evaluator()
        with runtime.launch(staging, None) as line:
            for done, language in enumerate(languages):
                reporter.progress(f"Smoke test: {language}", done, len(languages))
                request = {"program": _program(language), "architecture": architecture}
                try:
                    answer = line.ask("smoke", {**request, "seconds": _SECONDS}, 2 * _SECONDS)
                except JudgeLost as lost:
                    answer = {"failure": {"message": str(lost)}, "output": ""}
                if "failure" in answer:
                    words = f"{answer['failure']['message']}\n{answer['output']}".strip()
                    reporter.detail(words)
                    raise MachineError(
                        f"The smoke test of {language} failed in {recipe.name}, so it is not kept: "
                        f"{' '.join(words[-600:].split())} Mend the recipe; -v shows more."
                    )
    built_for = target.architecture if target else "the CPU"
    reporter.note(f"The smoke test passed for {built_for}: {', '.join(languages)}.")


def _program(language: str) -> Program:
    source: Path | None = next((shipped("images") / "smoke").glob(f"{language}.*"), None)
    if source is None:
        raise InputError(f"No smoke test exists for {language!r}. Drop it from languages.")
    build: BuildPlan = {
        "targets": ["LOCAL"],
        "cflags": [],
        "cuda_cflags": [],
        "ld_flags": _LIBRARIES.get(language, []),
    }
    name = f"smoke{source.suffix}"
    return {
        "files": {name: source.read_text(encoding="utf-8")},
        "entry_file": name,
        "entry_function": "run",
        "destination_passing": False,
        "build": None if source.suffix == ".py" else build,
    }
