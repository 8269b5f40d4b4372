"""What a cell such as `1.234` or `03/04/20` means is settled by its own file, or else by all of the job's files.

Each file is read alone, with a guess where it is in doubt, and its evidence is stored with its rows. `settle` weighs
the evidence of all files at every run, so a stored guess is checked again whenever a file comes or goes.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypedDict, TypeVar

from trainer.errors import InputError
from trainer.formats import clues, tallies
from trainer.formats.tallies import Tally
from trainer.monitoring import log

REPEATED_HOUR = "repeated hour"  # of a changed clock; the order of a file's rows tells its two passes apart
_IS_TOTAL = "total: "  # begins the question whether a label marks totals

Answers = Mapping[str, str]
T = TypeVar("T")


class Doubt(TypedDict):
    """A Doubt records a question that some rows leave open, such as their decimal mark."""

    taken: str  # the answer that the cells were read with
    message: str  # names the cell and the setting


class Omission(TypedDict):
    """An Omission counts what was left out of some files because it is not data, such as rows of totals."""

    example: str
    count: int


class Evidence(TypedDict):
    """Evidence holds what some rows show about their spelling, by question, and what was left out of them, by kind."""

    shown: dict[str, dict[str, str]]  # each answer, with a file that shows it
    clues: dict[str, list[str]]  # facts that give an answer only together with those of the other files
    doubts: dict[str, Doubt]
    omitted: dict[str, Omission]
    tallies: dict[str, Tally]  # by label, such as `Total`


class Conventions:
    """Conventions gathers one file's evidence as it is read, and supplies the answers that the file lacks.

    `answers` come from `settle`, for a second reading.
    """

    def __init__(self, url: str, answers: Answers | None = None) -> None:
        self._url, self._answers = url, answers or {}
        self.evidence = pooled([])

    def of(self, url: str) -> "Conventions":
        """Return the conventions of another file, with the same answers."""
        return Conventions(url, self._answers)

    def add(self, other: "Conventions") -> None:
        """Take in the evidence of another file."""
        self.evidence = pooled([self.evidence, other.evidence])

    @property
    def depends_on_order(self) -> bool:
        """Whether the rows' meaning depends on their order, so that their file must be read whole and alone."""
        return REPEATED_HOUR in self.evidence["shown"]

    def show(self, question: str, answer: str) -> None:
        """Record an answer that the file proves."""
        self.evidence["shown"].setdefault(question, {answer: self._url})

    def add_clues(self, question: str, found: Iterable[str]) -> None:
        """Record facts for `clues.answer` to weigh."""
        if found := set(found):
            self.evidence["clues"][question] = sorted(found.union(self.evidence["clues"].get(question, ())))

    def expect(self, question: str, answer: str, refusal: InputError) -> None:
        """Record the answer that the rows are read with. `refusal` is raised if the files do not settle on one."""
        self.evidence["doubts"].setdefault(question, {"taken": answer, "message": str(refusal)})

    def assume(self, question: str, guess: str, refusal: InputError) -> str:
        """Return the answer to read with where the rows show none: that of all files if known, or else the guess."""
        taken = self._answers.get(question, guess)
        self.expect(question, taken, refusal)
        return taken

    def totals_among(self, found: Mapping[str, Tally]) -> set[str]:
        """Record these tallies, and return their labels that mark totals: by all files if known, or else so far."""
        sofar = self.evidence["tallies"] = tallies.merged([self.evidence["tallies"], found])
        guesses = {_IS_TOTAL + label: "yes" for label in tallies.totals_among(sofar)}
        answers = guesses | dict(self._answers)
        totals = {label for label in found if answers.get(_IS_TOTAL + label) == "yes"}
        for label in totals:
            sofar[label]["left_out"] += max(found[label]["rows"], 1)
        return totals

    def omit(self, kind: str, example: str, count: int = 1) -> None:
        """Record that something is left out. `kind` is a plural, such as `rows of totals`."""
        omission = self.evidence["omitted"].setdefault(kind, {"example": f"{example} in {self._url}", "count": 0})
        omission["count"] += count


def pooled(evidence: Iterable[Evidence]) -> Evidence:
    """Return the evidence of several files as one, with the first file for each answer, doubt and omission."""
    evidence = list(evidence)
    pool: Evidence = {"shown": {}, "clues": {}, "doubts": {}, "omitted": {}, "tallies": {}}
    found: dict[str, set[str]] = {}
    for each in evidence:
        for question, answers in each["shown"].items():
            pool["shown"][question] = answers | pool["shown"].get(question, {})
        for question, facts in each["clues"].items():
            found.setdefault(question, set()).update(facts)
        for kind, omission in each["omitted"].items():
            pool["omitted"].setdefault(kind, {"example": omission["example"], "count": 0})["count"] += omission["count"]
        pool["doubts"] = each["doubts"] | pool["doubts"]
    pool["clues"] = {question: sorted(facts) for question, facts in found.items()}
    pool["tallies"] = tallies.merged(each["tallies"] for each in evidence)
    return pool


def alike_throughout(evidence: Evidence) -> bool:
    """Say whether the evidence shows only one answer to each question."""
    return all(len(answers) == 1 for answers in evidence["shown"].values())


def settle(evidence: Evidence, totals: Collection[str], *pools: Evidence) -> dict[str, str]:
    """Return the answers to read these rows again with, or an empty dict if they were read rightly.

    `totals` are the labels that mark totals. The first of `pools` that shows an answer counts, and the last pool is
    that of all files.
    """
    answers = _answers(evidence, pools)
    misread = any(answers[each] != doubt["taken"] for each, doubt in evidence["doubts"].items())
    for label, tally in evidence["tallies"].items():
        answers[_IS_TOTAL + label] = "yes" if label in totals else "no"
        misread |= tally["left_out"] != (max(tally["rows"], 1) if label in totals else 0)
    return answers if misread else {}


def read_settled(urls: Sequence[str], read: Callable[[int, Conventions], T]) -> list[T]:
    """Return what `read` makes of each file, given its index. A file whose guess the others refute is read again."""
    conventions = [Conventions(url) for url in urls]
    results = [read(index, each) for index, each in enumerate(conventions)]
    overall = pooled(each.evidence for each in conventions)
    totals = tallies.totals_among(overall["tallies"])
    for index, url in enumerate(urls):
        if answers := settle(conventions[index].evidence, totals, overall):
            conventions[index] = Conventions(url, answers)
            results[index] = read(index, conventions[index])
    log_omissions(each.evidence for each in conventions)
    return results


def log_omissions(evidence: Iterable[Evidence]) -> None:
    """Warn once of each kind of thing that was left out of these files."""
    for kind, omission in pooled(evidence)["omitted"].items():
        count = f" ({omission['count']:,} in all)" if omission["count"] > 1 else ""
        log.warning(f"Left out {kind}{count}, such as {omission['example']}.")


def _answers(evidence: Evidence, pools: Sequence[Evidence]) -> dict[str, str]:
    """Return an answer to each doubt, or raise InputError if the files disagree or leave one open."""
    answers = {}
    for question, doubt in evidence["doubts"].items():
        shown = next((each["shown"][question] for each in pools if question in each["shown"]), {})
        if len(shown) > 1:
            differing = ", and ".join(f"{url} has {answer}" for answer, url in sorted(shown.items()))
            raise InputError(f"{doubt['message']} The files differ: {differing}.")
        if not (answer := next(iter(shown), None) or clues.answer(question, pools[-1]["clues"])):
            raise InputError(doubt["message"])
        answers[question] = answer
    return answers
