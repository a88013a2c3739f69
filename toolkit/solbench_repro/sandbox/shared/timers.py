"""What a protocol's timer does around the calls of one workload."""

import operator
from typing import Protocol

from .attribution import Attribution, Phase


class Timer(Protocol):
    def start(self) -> None: ...

    def mark(self, phase: Phase) -> None: ...

    def unpin_cache(self) -> None: ...

    def before_call(self, launch_ns: int | None) -> int:
        """Queue what precedes a call that takes `launch_ns` to launch. Returns any delay, in ns."""

    def after_call(self) -> None:
        """Queue what follows a call, before the host waits for it."""

    def calibrate(self) -> None:
        """Stop, and take what happened since the start as one call that did nothing."""

    def stop(
        self,
        wall_ns: list[int],
        outputs: int,
        restoring: list[str] | None,
        forward_ns: list[int] | None = None,
    ) -> Attribution:
        """`restoring` is what was launched for each call's arguments, if they ran back to back.

        `forward_ns` is each forward pass's part of the wall time, if the passes are timed apart.
        """


class WallTimer:
    """cpu-v1: a call's time is its wall time."""

    def start(self) -> None:
        pass

    def mark(self, phase: Phase) -> None:
        pass

    def unpin_cache(self) -> None:
        pass

    def before_call(self, launch_ns: int | None) -> int:
        return 0

    def after_call(self) -> None:
        pass

    def calibrate(self) -> None:
        pass

    def stop(
        self,
        wall_ns: list[int],
        outputs: int,
        restoring: list[str] | None,
        forward_ns: list[int] | None = None,
    ) -> Attribution:
        spans = [*map(operator.sub, wall_ns, forward_ns)] if forward_ns else wall_ns
        return Attribution(spans, spans, [], forward_ns=forward_ns or [])
