"""The moment between a call's forward pass and its backward pass, which are timed apart."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[], None] | None] = ContextVar("listener", default=None)


def end_forward() -> None:
    """It does nothing unless the call is being timed or recorded."""
    if listener := _listener.get():
        listener()


@contextmanager
def on_end_of_forward(listener: Callable[[], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
