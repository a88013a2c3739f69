"""Features whose libraries the plain install leaves out."""

from importlib.util import find_spec

from solbench_repro.errors import MachineError


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise MachineError(
            f"This needs {' and '.join(missing)}. Install solbench-repro with its `{extra}` extra."
        )
