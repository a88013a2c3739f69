"""Elements that are far off in the same place, draw after draw.

A share of an output may miss the tolerance for the sake of ties and of rounding at a quantiser's
edge. Those errors move with the inputs. A bug's stay where they are.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ..wire.plans import ErrorBounds
from .comparison import Deviation, MatchedCall, OutputBound, deviation
from .scales import Scale, as_numbers, shape_in_numbers

_CHUNK_ELEMENTS = 2**22
_PLACES_OF_CHUNK = 1024
_LEAST_DRAWS = 5
_SUSPICIOUS_DRAWS = 3
_GROSS = 0.125
_CHANCE = 1e-5
_UNLIKELY = 100


def gross_places(
    actual: torch.Tensor,
    expected: torch.Tensor,
    bound: OutputBound,
    largest_error: float = math.inf,
) -> torch.Tensor:
    """A sample of the elements that miss the bound, and by an eighth of their own size or scale."""
    places = [torch.zeros(0, dtype=torch.int64, device="cpu")]
    for start, _, is_gross in _chunks(actual, expected, bound, largest_error):
        found = is_gross.nonzero().flatten()
        places.append(found[:: len(found) // _PLACES_OF_CHUNK + 1].cpu() + start)
    return torch.cat(places)


@dataclass
class Suspects:
    """Places of one output that were far off in one draw, and have been wrong in each since."""

    places: torch.Tensor
    gross_draws: torch.Tensor
    first_count: int
    draws: int = 1
    chance: float = 1.0
    """That one place is wrong in all later draws, if their errors fall at random."""

    @classmethod
    def of(cls, places: torch.Tensor) -> "Suspects | None":
        return cls(places, torch.ones_like(places), len(places)) if len(places) else None

    def follow(self, actual: torch.Tensor, expected: torch.Tensor, bound: OutputBound) -> None:
        is_wrong, wrong, total = torch.zeros_like(self.places, dtype=torch.bool), 0, 0
        for start, found, is_gross in _chunks(actual, expected, bound):
            total = start + len(is_gross)
            here = (self.places >= start) & (self.places < total)
            places = (self.places[here] - start).to(is_gross.device)
            is_wrong[here] = found.is_outside[places].cpu()
            self.gross_draws[here] += is_gross[places].cpu()
            wrong += int(found.is_outside.count_nonzero())
        self.places, self.gross_draws = self.places[is_wrong], self.gross_draws[is_wrong]
        self.draws += 1
        self.chance *= wrong / max(total, 1)

    @property
    def may_be_proven(self) -> bool:
        """Places that are always a little off must not stand in the way of others."""
        return bool((2 * self.gross_draws + _LEAST_DRAWS > self.draws + 2).any())

    @property
    def is_unlikely(self) -> bool:
        return len(self.places) > _UNLIKELY * self.chance * self.first_count

    def proven(self) -> list[int]:
        """Those that chance does not explain."""
        places = self.places[2 * self.gross_draws > self.draws]
        if self.draws < _LEAST_DRAWS or not len(places):
            return []
        # Markov's bound has the first power, and holds even if whole rows go wrong together. But
        # ties favour some places, such as a top-k's last, so a few that are left of many need more.
        is_chance = self.chance * (self.first_count / len(self.places)) ** 3 > _CHANCE
        return [] if is_chance else places.tolist()


class Recurrence:
    """For one workload. It follows one solution at a time, through all of its trials."""

    def __init__(self) -> None:
        self.outputs: list[int] = []
        """Those that vary with the draws, and so can be followed."""
        self.needs_draws = False
        """A place has been wrong a few times in a row, so that more draws may prove a fault."""
        self._seed, self._occasions = "", set[str]()
        self._suspects: dict[int, Suspects | None] = {}

    def follow(self, seed: str, occasion: str, call: MatchedCall) -> None:
        if seed != self._seed:
            self._seed, self._occasions, self._suspects = seed, set(), {}
            self.needs_draws = False
        if occasion in self._occasions:
            return
        self._occasions.add(occasion)
        if call.errors.matched_ratio == 1:
            self._suspects = {}
            return
        for at in self.outputs:
            output = call.actual[at], call.expected[at], call.bounds[at]
            if suspects := self._suspects.get(at):
                suspects.follow(*output)
                self.needs_draws |= suspects.draws >= _SUSPICIOUS_DRAWS and suspects.is_unlikely
            if not (suspects and suspects.may_be_proven):
                gross = gross_places(*output, call.errors.max_absolute_error)
                self._suspects[at] = Suspects.of(gross)
            elif places := suspects.proven():
                shape = shape_in_numbers(call.expected[at])
                index = [places[0] // math.prod(shape[n + 1 :]) % it for n, it in enumerate(shape)]
                raise call.wrong(at, _words(call.bounds[at].tolerance, suspects, index))


def _words(tolerance: ErrorBounds, suspects: Suspects, index: list[int]) -> str:
    source = "FlashInfer-Bench" if tolerance.takes_larger else "SOL-ExecBench"
    return (
        f"it is far off in the same places, such as {index}, on {suspects.draws} independent "
        f"draws. That is no tie or rounding. {source}'s own rule would have passed it, since "
        f"{100 * tolerance.matched_ratio:.6g}% of the elements match"
    )


def _chunks(
    actual: torch.Tensor,
    expected: torch.Tensor,
    bound: OutputBound,
    largest_error: float = math.inf,
) -> Iterator[tuple[int, Deviation, torch.Tensor]]:
    if not expected.numel():
        return
    ours, theirs = as_numbers(actual), as_numbers(expected)
    scale = bound.scale or Scale(expected, theirs)
    if theirs.is_floating_point() and largest_error <= _GROSS * scale.overall:
        return
    size = scale.whole_rows(_CHUNK_ELEMENTS)
    for start in range(0, len(theirs), size):
        chunk = slice(start, start + size)
        found = deviation(ours[chunk], theirs[chunk], bound)
        is_gross = found.is_outside
        if theirs.is_floating_point():
            typical = torch.maximum(scale.around(theirs[chunk]), found.magnitude)
            is_gross = is_gross & (found.error > typical.mul_(_GROSS))
        yield start, found, is_gross
