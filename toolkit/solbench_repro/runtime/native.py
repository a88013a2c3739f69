"""A judge with no container. The solution has the user's rights, but cannot read the keys."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from solbench_repro.record import setup
from solbench_repro.runtime.interface import JudgeConnection
from solbench_repro.runtime.process import connected
from solbench_repro.runtime.staging import Staging
from solbench_repro.runtime.starting import native_stack_id, own_environment, start_native


class NativeRuntime:
    sets_limits = False

    def __init__(
        self,
        python: Path | None = None,
        environment: Mapping[str, str] | None = None,
        image: setup.Image | None = None,
    ):
        """By default, with the Python that runs this code."""
        self._python = python or Path(sys.executable)
        self._environment = own_environment() if environment is None else environment
        self.record = setup.Runtime(
            name="native", isolated=False, pinned=image is not None, image=image
        )
        self.stack_id = native_stack_id(self._python, self._environment)
        self.remedy = (
            "The native runtime needs torch beside solbench-repro: install its `cpu` or `cuda` "
            "extra, or pass --image."
        )

    def visible_path(self, staging: Staging, staged: Path) -> str:
        return str(staged)

    def launch(
        self, staging: Staging, gpu_uuid: str | None
    ) -> AbstractContextManager[JudgeConnection]:
        return connected(start_native(self._python, self._environment, staging, gpu_uuid))
