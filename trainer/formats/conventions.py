"""What a cell such as `1.234` or `03/04/2020` means: its own file tells, or else the job's other files do."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

from trainer.errors import InputError

DAY_ORDER, DAY_FIRST, MONTH_FIRST = "day order", "the day first", "the month first"
REPEATED_HOUR = "repeated hour"  # of a changed clock; the order of a file's rows tells its two passes apart


class Doubt(TypedDict):
    taken: str  # the answer that the cells were read with
    usual: bool  # whether that stands if no file tells
    message: str  # names the cell and the setting


class Evidence(TypedDict):
    """By question, the answers that some rows show, and the questions that they leave open."""

    shown: dict[str, dict[str, str]]  # each answer, with a file that shows it
    doubts: dict[str, Doubt]


class Conventions:
    """Gathers one file's evidence. `answers` are those of the other files; without them, the file stands alone."""

    def __init__(self, url: str, answers: Mapping[str, str] | None = None) -> None:
        self._url, self._answers = url, answers
        self.evidence: Evidence = {"shown": {}, "doubts": {}}

    def of(self, url: str) -> "Conventions":
        """Those of another file, with the same answers."""
        return Conventions(url, self._answers)

    def add(self, other: "Conventions") -> None:
        self.evidence = pooled([self.evidence, other.evidence])

    @property
    def depends_on_order(self) -> bool:
        """Whether the rows mean what they do only in their own file, whole."""
        return REPEATED_HOUR in self.evidence["shown"]

    def show(self, question: str, answer: str) -> None:
        self.evidence["shown"].setdefault(question, {answer: self._url})

    def assume(self, question: str, guess: str, refusal: InputError, usual: bool = False) -> str:
        """The answer to read with, where the file has none. A `usual` guess is no error if no file tells."""
        if self._answers is None and not usual:
            raise refusal
        taken = (self._answers or {}).get(question, guess)
        self.evidence["doubts"].setdefault(question, {"taken": taken, "usual": usual, "message": str(refusal)})
        return taken


def pooled(evidence: Iterable[Evidence]) -> Evidence:
    """The evidence of several files as one, with the first file for each answer and doubt."""
    pool: Evidence = {"shown": {}, "doubts": {}}
    for each in evidence:
        for question, answers in each["shown"].items():
            pool["shown"][question] = answers | pool["shown"].get(question, {})
        for question, doubt in each["doubts"].items():
            if question not in pool["doubts"] or (pool["doubts"][question]["usual"] and not doubt["usual"]):
                pool["doubts"][question] = doubt
    return pool


def alike_throughout(evidence: Evidence) -> bool:
    return all(len(answers) == 1 for answers in evidence["shown"].values())


def settle(evidence: Evidence, *others: Evidence) -> dict[str, str]:
    """The answers to read these rows again with, if they were misread. The first of `others` that tells counts."""
    answers = {}
    for question, doubt in evidence["doubts"].items():
        shown = next((each["shown"][question] for each in others if question in each["shown"]), {})
        if len(shown) > 1:
            differing = ", and ".join(f"{url} has {answer}" for answer, url in sorted(shown.items()))
            raise InputError(f"{doubt['message']} The other files differ: {differing}.")
        if not shown and not doubt["usual"]:
            raise InputError(doubt["message"])
        answers[question] = next(iter(shown), doubt["taken"])
    return answers if any(answers[each] != doubt["taken"] for each, doubt in evidence["doubts"].items()) else {}
