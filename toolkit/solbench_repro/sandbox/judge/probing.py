"""Running a problem of another format once, to see what it takes and gives."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from ..shared.devices import ComputeDevice
from ..shared.diagnosis import describe
from ..shared.problem_modules import provide_modules
from ..shared.programs import import_file, write_files
from ..wire.plans import CALL_INPUT, Program
from ..wire.to_judge import ProbeCall, SeenCall, SeenSettings, SeenValue
from ..wire.verdicts import Cause, Failure
from .dry_run import fingerprint

_DTYPE_OF_NUMBER = {bool: "bool", int: "int64", float: "float32"}


class Probe:
    def __init__(self, program: Program, device: ComputeDevice, folder: Path):
        self._device, self._folder = device, folder
        write_files(program.files, folder)
        provide_modules(program.modules)
        with self._problems_fault():
            self._module = import_file("problem_reference", folder / program.entry_file)
        if "run" in vars(self._module):
            raise Failure(Cause.REFERENCE_FAILED, "It uses the name `run`. Rename that.")

    def settings(self, function: str) -> SeenSettings:
        with self._problems_fault():
            settings = self._function(function)()
            if isinstance(bounds := settings.get("tolerance"), dict):
                # A dtype is no key in JSON. The host refuses it by its name.
                settings["tolerance"] = {str(name): it for name, it in bounds.items()}
            return SeenSettings(json.dumps(settings, default=_as_json))

    def call(self, request: ProbeCall) -> SeenCall:
        if request.meta_first:
            with suppress(Failure):
                return self._call_on(torch.device("meta"), request)
        return self._call_on(self._device.torch_device, request)

    def _call_on(self, device: torch.device, request: ProbeCall) -> SeenCall:
        # A shape may depend on the values, and must come out the same each time.
        torch.manual_seed(0)
        with self._problems_fault():
            inputs = self._function(request.draw)(request.axes, device)
            taken = [_seen("input", name, value) for name, value in inputs.items()]
            are_placed = _are_placed([it for it in inputs.values() if torch.is_tensor(it)])
            result = self._function(request.reference)(*inputs.values())
            self._device.synchronize()
            if result is None:
                # A forgotten `return` leaves the inputs as they were drawn.
                after = list(map(fingerprint, inputs.values()))
                torch.manual_seed(0)
                inputs = self._function(request.draw)(request.axes, device)
                result = None if after == list(map(fingerprint, inputs.values())) else ()
            given = [_seen("output", name, value) for name, value in _named(result).items()]
        return SeenCall(request.axes, taken, given, are_placed)

    def _function(self, name: str) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(self._module, name)
        return function

    @contextmanager
    def _problems_fault(self) -> Iterator[None]:
        try:
            yield
        except (Failure, torch.OutOfMemoryError):
            raise
        except (Exception, SystemExit) as error:
            words = describe(_without_adapter(error)).replace(f"{self._folder}/", "")
            raise Failure(Cause.REFERENCE_FAILED, words) from None


def _without_adapter(error: BaseException) -> BaseException:
    """Its lines are not in the file that the user knows."""
    step = error.__traceback__
    while step:
        frame = step.tb_frame
        is_ours = frame.f_globals.get("__name__", "").endswith(
            ("plain_problems", "gpu_mode_tasks", "shared.signatures")
        )
        if is_ours or frame.f_code.co_name.startswith("_solbench"):
            error.__traceback__ = step.tb_next
        step = step.tb_next
    return error


def _are_placed(tensors: list[torch.Tensor]) -> bool:
    tensors = [it for it in tensors if it.layout == torch.strided and it.numel() and not it.is_meta]
    storages = {it.untyped_storage().data_ptr() for it in tensors}
    return any(it.storage_offset() for it in tensors) or len(storages) < len(tensors)


def _as_json(value: Any) -> Any:
    """What has no JSON is left for the host to refuse, which names the field."""
    return value.tolist() if hasattr(value, "tolist") else f"<{type(value).__name__}>"


def _named(result: Any) -> dict[str, Any]:
    if isinstance(result, dict):
        if not all(isinstance(name, str) and name for name in result):
            raise Failure(Cause.REFERENCE_FAILED, "The keys of the returned dict must be names.")
        return result
    if isinstance(result, tuple | list):
        return {f"out{number}": value for number, value in enumerate(result)}
    return {"out": result}


def _seen(role: str, name: str, value: Any) -> SeenValue:
    if isinstance(value, torch.Tensor):
        return SeenValue(name, str(value.dtype).removeprefix("torch."), list(value.shape))
    if name == CALL_INPUT:
        return SeenValue(name, "int64", None)
    if type(value) in _DTYPE_OF_NUMBER:
        return SeenValue(name, _DTYPE_OF_NUMBER[type(value)], None)
    kind = "None" if value is None else f"a {type(value).__name__}"
    raise Failure(
        Cause.REFERENCE_FAILED,
        f"The {role} {name} is {kind}. Make each {role} a tensor or a Python number.",
    )
