"""What the judge asks of a candidate or a replayer that it starts ahead of its turn."""

from dataclasses import dataclass

from .messages import Done, Request


@dataclass(frozen=True)
class Waiting:
    pid: int


@dataclass(frozen=True)
class Wait(Request[Waiting]):
    """Close itself to the user's other processes, since a solution's may run before its turn."""


@dataclass(frozen=True)
class TakeTurn(Request[Done]):
    home: str
    cores: list[int]


TurnRequest = Wait | TakeTurn
