"""Letting clean-up run on every way out, signals included."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

_ENDING = [getattr(signal, n) for n in ("SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, n)]


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Turn the signals that would end the process at once into SystemExit."""

    def leave(number: int, frame: Any) -> NoReturn:
        raise SystemExit(128 + number)

    with _handled([n for n in _ENDING if signal.getsignal(n) is signal.SIG_DFL], leave):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold signals back until the block ends, so that a second Ctrl-C cannot cut clean-up short."""
    held: list[int] = []
    try:
        with _handled([signal.SIGINT, *_ENDING], lambda number, frame: held.append(number)):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextmanager
def _handled(numbers: list[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, restored in previous.items():
            signal.signal(number, restored)
