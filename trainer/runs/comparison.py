"""Two models are scored on the same examples, which neither has trained on, each with its own preprocessing."""

import sys
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from trainer.codec import Array
from trainer.config import Part
from trainer.data import hashing
from trainer.data.frame import Frame
from trainer.data.listing import list_tables
from trainer.data.prepare import Prepared, Resolved, prepare
from trainer.data.timeline import LATEST
from trainer.forecasts import making
from trainer.monitoring import log
from trainer.runs.records import Compared
from trainer.runs.trained import Trained
from trainer.scoring.scorer import Basis, Scorer
from trainer.serving.served import Served

COMPARED_EXAMPLES = 1_000_000  # A larger part is sampled down to about this many.


def as_seen_by(old: Trained, prepared: Prepared) -> Prepared:
    """Prepare today's files under the old run's job and split. Rows that have come since are in its test part."""
    job, split, listing = old.reading_like(prepared.job), old.split, prepared.listing
    if job.columns.time:
        split = replace(split, test_from=min(split.test_from, split.end, old.last_time + 1), end=LATEST)
    if split.held:
        known = {file.url for file in old.listing().files}
        fresh = [url for urls in listing.held.values() for url in urls if url not in known]
        split = replace(split, held=split.held | {"test": split.held.get("test", []) + fresh})
    same_tables = (job.data.static, job.data.join) == (prepared.job.data.static, prepared.job.data.join)
    listing = listing if same_tables else replace(list_tables(job), files=listing.files, held=listing.held)
    # A cell that only the old job refuses costs the examples that use it, and not the comparison.
    data = job.data.model_copy(update={"max_bad_rows": sys.maxsize, "duplicates": "last"})
    scaling, train = job.scaling.model_copy(update={"log": ()}), job.train.model_copy(update={"loss": None})
    columns = job.columns.model_copy(update={"weight": prepared.job.columns.weight, "baseline": None})
    job = job.model_copy(update={"data": data, "scaling": scaling, "train": train, "columns": columns})
    with log.silenced():  # The faults of these files were logged when the new job read them.
        return prepare(job, listing, resolved=Resolved(old.step, split))


@dataclass(frozen=True)
class _Unseen:
    """This holds the examples that one model did not train on. Across jobs, a hash of its place identifies each."""

    prepared: Prepared
    parts: tuple[Part, ...]

    @property
    def blocks(self) -> list[int]:
        return np.flatnonzero(sum(self.prepared.counts(part) for part in self.parts)).tolist()

    @property
    def _place(self) -> list[str]:
        """Return the names of the columns that identify an example."""
        job = self.prepared.job
        return ["key", "time", *["file"] * (not job.columns.time)] if job.window else ["file", "line"]

    @staticmethod
    def _hashes(place: list[Array]) -> Array:
        hashes = np.zeros(len(place[0]), np.uint64)
        for values in place:
            hashes = hashing.mix(hashes + values.astype(np.uint64))
        return hashes

    def _examples(self, frame: Frame) -> tuple[Array, Array]:
        """Return the origins and the hashes of the frame's unseen examples."""
        origins = np.concatenate([self.prepared.origins(frame, part) for part in self.parts])
        return origins, self._hashes([frame[name][origins] for name in self._place])

    def sample(self) -> Array:
        """Return the sorted hashes of the examples, or of a sample if there are too many."""
        count = sum(int(self.prepared.counts(part).sum()) for part in self.parts)
        every = np.uint64(max(1, count // min(COMPARED_EXAMPLES, self.prepared.job.split.max_examples or count or 1)))
        found = (self._examples(self.prepared.frame(block))[1] for block in self.blocks)
        return _sorted([hashes[hashes % every == 0] for hashes in found])

    def among(self, wanted: Array) -> Array:
        """Return the sorted hashes of those examples that are among the `wanted`."""
        found = (self._examples(self.prepared.frame(block))[1] for block in self.blocks)
        return _sorted([hashes[_within(hashes, wanted)] for hashes in found])

    def score(self, trained: Trained, wanted: Array, classes: list[str], scorer: Scorer, finite_only: bool) -> Array:
        """Score these examples, and return the sorted hashes of those scored. An unknown class has a share of 0."""

        def choose(frame: Frame) -> Array:
            origins, hashes = self._examples(frame)
            return np.asarray(origins[_within(hashes, wanted)])

        model_classes, scored = trained.preprocessing.classes, []
        served = Served(trained.job, model_classes, trained.run.model_url(held_out=True))
        for forecast in making.of_chosen(served, self.prepared, self.blocks, choose):
            forecast = forecast.take(forecast.finite) if finite_only else forecast
            if classes:
                shares = np.zeros((*forecast.outputs["shares"].shape[:-1], len(classes)))
                shares[..., [classes.index(name) for name in model_classes]] = forecast.outputs["shares"]
                forecast = replace(forecast, outputs={"shares": shares}, classes=classes)
                forecast = forecast if classes == model_classes else replace(forecast, threshold=None)
            scorer.add(forecast)
            examples = forecast.examples
            place = {"key": self.prepared.series.keys[examples.series], "time": examples.origins}
            place |= {
                name: values
                for name, values in (("file", examples.files), ("line", examples.lines))
                if values is not None
            }
            scored.append(self._hashes([place[name] for name in self._place]))
        return _sorted(scored)


def _sorted(pieces: list[Array]) -> Array:
    return np.sort(np.concatenate([np.zeros(0, np.uint64), *pieces]))


def _within(hashes: Array, wanted: Array) -> Array:
    """Return whether each hash is among the `wanted`, which must be sorted and not empty."""
    return np.asarray(wanted[np.searchsorted(wanted[:-1], hashes)] == hashes)


def compare(
    prepared: Prepared, new: Trained, as_old_sees_it: Prepared, old: Trained, basis: Basis
) -> Compared | Literal["old model fails"] | None:
    """Score both models on the new one's test part or, without one, on its validation part.

    Return None if they have no unseen example in common, and "old model fails" if the old one can predict none.
    """
    ours = _Unseen(prepared, ("test",) if prepared.counts("test").any() else ("validation",))
    theirs = _Unseen(as_old_sees_it, ("validation", "test"))
    candidates = ours.sample()
    common = theirs.among(candidates) if len(candidates) else candidates
    if not len(common):
        return None
    classes = sorted({*new.preprocessing.classes, *old.preprocessing.classes})
    # Both are scored on the new model's scales. The old job may know other series, of which none is scored.
    places = np.searchsorted(prepared.series.keys[:-1], as_old_sees_it.series.keys)
    scales = None if basis.scales is None else basis.scales[places]
    scorers = Scorer(basis), Scorer(replace(basis, ids=as_old_sees_it.series.ids, scales=scales))
    if not len(common := theirs.score(old, common, classes, scorers[1], finite_only=True)):
        return "old model fails"
    ours.score(new, common, classes, scorers[0], finite_only=False)
    new_scores, old_scores = (each.summary(with_series=False) for each in scorers)
    if prepared.job.model.quantiles != old.job.model.quantiles:  # other levels are another measure
        old_scores.pop("pinball", None)
        old_scores.pop("coverage", None)
        old_scores.pop("sql", None)
    return {"run_id": old.run.id, "examples": len(common), "new": new_scores, "current": old_scores}
