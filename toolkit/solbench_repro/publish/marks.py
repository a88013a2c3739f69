"""The letters that a table sets beside a figure, and the words that explain them."""

from collections.abc import Collection, Iterable, Mapping

from solbench_repro.bundle.caveats import Caveats
from solbench_repro.publish.editions import Edition

Marks = dict[str, tuple[str, ...]]
"""The details of each, by its letter."""

FALLBACK = "t"
"""A figure is of call time, in a table of device time."""
TIMED_ONCE = "w"
"""A figure is of the very time by which its sample was picked as the winner."""
_LETTERS = "skfpc" + FALLBACK + TIMED_ONCE
_SHOWN_OTHERWISE = ("failed", "timing", "flags", "subset")
_MAX_DETAILS = 4


def marks_of(caveats: Caveats, phrases: Mapping[str, str], edition: Edition) -> Marks:
    """`phrases` are the edition's for the caveats."""
    setup = caveats.bundle.predicate.setup
    timed = (item for item in caveats.bundle.record.evidence if item.passed)
    details: dict[str, Iterable[str | None]] = {
        "s": {edition.self_timed_reason(item, setup) for item in timed},
        "k": [edition.self_checked_reason(setup)],
        "f": caveats.flags,
        "p": [phrases.get("subset")],
        # So a new kind of caveat is marked even before it has a letter of its own.
        "c": (words for kind, words in phrases.items() if kind not in _SHOWN_OTHERWISE),
    }
    return {letter: found for letter, it in details.items() if (found := tuple(filter(None, it)))}


def letters_of(marks: Collection[Marks]) -> str:
    return "".join(letter for letter in _LETTERS if any(letter in it for it in marks))


def explain_marks(marks: Collection[Marks], edition: Edition) -> dict[str, str]:
    """By their letters."""
    return {
        letter: edition.say(
            f"mark {letter}", details=some_of(d for it in marks for d in it.get(letter, ()))
        )
        for letter in letters_of(marks)
    }


def shared_marks(marks: Collection[Marks]) -> Marks:
    """What holds for each of them. The further caveats, which share a letter, count one by one."""
    shared = {}
    for letter in _LETTERS:
        each = [it.get(letter, ()) for it in marks]
        details = [*dict.fromkeys(words for own in each for words in own)]
        if letter == "c":
            details = [words for words in details if all(words in own for own in each)]
        if details and all(each):
            shared[letter] = tuple(details)
    return shared


def without(marks: Marks, shared: Marks) -> Marks:
    rest = ((it, tuple(d for d in own if d not in shared.get(it, ()))) for it, own in marks.items())
    return {letter: details for letter, details in rest if details}


def shared_words(shared: Marks, edition: Edition) -> str:
    return "".join(edition.say(f"all {it}", details=some_of(own)) for it, own in shared.items())


def some_of(phrases: Iterable[str]) -> str:
    """A caption over hundreds of problems must still fit its page."""
    listed = sorted(set(phrases))
    if len(listed) > _MAX_DETAILS + 1:
        listed[_MAX_DETAILS:] = [f"and {len(listed) - _MAX_DETAILS} more"]
    return "; ".join(listed)
