"""Compiling a C++ solution at most once. The host keeps its library and object files."""

import json
import re
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import PurePosixPath

from pydantic import TypeAdapter

from solbench_repro.evaluation.judge_session import GRACE_SECONDS, JudgeSession, Survey
from solbench_repro.runtime.interface import JudgeRuntime
from solbench_repro.runtime.sealed_cache import CacheEntry
from solbench_repro.runtime.staging import evaluator_digest
from solbench_repro.sandbox.wire.plans import Binding, Program
from solbench_repro.sandbox.wire.to_judge import BuildLibrary

# With the sources, they must fit one message to the process that links them.
_MAX_OBJECT_CHARACTERS = 12 * 2**20
_LISTING = TypeAdapter(dict[str, str])
_COMPUTED_INCLUDE = re.compile(r'^\s*#\s*include\s+[^\s"<]', re.MULTILINE)


class CachedBuild(CacheEntry):
    """It is named by all that decides the build, and comes from a build of exactly that."""

    def __init__(self, program: Program, runtime: JudgeRuntime, survey: Survey):
        super().__init__("builds", [asdict(program), *_toolchain(runtime, survey)])


class CachedObject(CacheEntry):
    """Two solutions share it only if they differ in nothing but the text of other units.

    Flags and file names can have a build run any code, so all of them are in its name. A unit's
    text can once it is linked or loaded, so the objects are taken before that.
    """

    def __init__(self, program: Program, unit: str, runtime: JudgeRuntime, survey: Survey):
        assert program.build
        flags = asdict(replace(program.build, ld_flags=[]))
        files = sorted(program.files), _within_reach(program, unit, json.dumps(flags))
        super().__init__("objects", [unit, flags, *files, *_toolchain(runtime, survey)])


def _toolchain(runtime: JudgeRuntime, survey: Survey) -> list[object]:
    return [survey.capability, runtime.stack_id, survey.software.model_dump(), evaluator_digest()]


def _within_reach(program: Program, unit: str, flags: str) -> dict[str, str]:
    """All files but the other units that nothing names."""
    others = set(program.units) - {unit}
    while True:
        files = {name: text for name, text in program.files.items() if name not in others}
        whole = "\n".join([flags, *files.values()])
        is_any = _COMPUTED_INCLUDE.search(whole)
        if not (named := {it for it in others if is_any or PurePosixPath(it).name in whole}):
            return files
        others -= named


def build_library(
    judge: JudgeSession, program: Program, survey: Survey, seconds: float, *, use_cache: bool
) -> bytes:
    """Raises the Failure of a build that fails. `survey` may be another judge's."""
    cached = CachedBuild(program, judge.runtime, survey) if use_cache else None
    if cached and (library := cached.read()):
        return library
    assert program.build
    if use_cache and program.units[1:] and program.build.binding is not Binding.INLINE:
        started, objects = time.monotonic(), _objects(judge, program, survey, seconds)
        if objects:
            program = replace(program, build=replace(program.build, objects=objects))
            seconds = max(
                round(seconds - (time.monotonic() - started)), min(seconds, GRACE_SECONDS)
            )
    library = _build(judge, program, survey, seconds)
    if cached:
        cached.write(library)
    return library


def _objects(
    judge: JudgeSession, program: Program, survey: Survey, seconds: float
) -> dict[str, str] | None:
    """Of all its units, or None if it must be built in one go."""
    assert program.build
    entries = {unit: CachedObject(program, unit, judge.runtime, survey) for unit in program.units}
    objects = {unit: found.decode() for unit, entry in entries.items() if (found := entry.read())}
    if missing := [unit for unit in entries if unit not in objects]:
        unlinked = replace(program, build=replace(program.build, unlinked=missing))
        listing = _build(judge, unlinked, survey, seconds)
        with suppress(ValueError):
            made = _LISTING.validate_json(listing)
            for unit in made.keys() & missing:
                objects[unit] = made[unit]
                entries[unit].write(made[unit].encode())
    fit = sum(map(len, objects.values())) <= _MAX_OBJECT_CHARACTERS
    return objects if fit and objects.keys() == entries.keys() else None


def _build(judge: JudgeSession, program: Program, survey: Survey, seconds: float) -> bytes:
    request = BuildLibrary(program, survey.capability, seconds)
    return judge.ask(request, seconds + GRACE_SECONDS).content
