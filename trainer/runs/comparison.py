"""Two models scored on the same examples, each with its own preprocessing, and none that either trained on."""

from dataclasses import dataclass, replace

import numpy as np

from trainer.codec import Array
from trainer.config import Part
from trainer.data import hashing
from trainer.data.frame import Frame
from trainer.data.listing import Listing, list_static
from trainer.data.prepare import Prepared, Resolved, prepare
from trainer.data.timeline import LATEST
from trainer.pipeline.views import SERIES
from trainer.runs.trained import Trained
from trainer.scoring.scores import Scorer, Scores, observed_in
from trainer.serving.served import Served

COMPARED_EXAMPLES = 1_000_000  # of a larger part, a sample of about so many


def as_seen_by(old: Trained, prepared: Prepared) -> Prepared:
    """Today's files under the old run's job and split. What has come since is in its test part."""
    job, split, listing = old.reading_like(prepared.job), old.split, prepared.listing
    if job.columns.time:
        split = replace(split, test_from=min(split.test_from, split.end, old.last_time + 1), end=LATEST)
    if split.held:
        known = {file.url for file in old.listing().files}
        fresh = [url for urls in listing.held.values() for url in urls if url not in known]
        split = replace(split, held=split.held | {"test": split.held.get("test", []) + fresh})
    static = listing.static if job.data.static == prepared.job.data.static else list_static(job)
    return prepare(job, Listing(listing.files, static, listing.held), resolved=Resolved(old.step, split))


@dataclass(frozen=True)
class _Unseen:
    """The examples that one model did not train on. Across jobs, an example is known by a hash of its place."""

    prepared: Prepared
    parts: tuple[Part, ...]

    @property
    def blocks(self) -> list[int]:
        return np.flatnonzero(sum(self.prepared.counts(part) for part in self.parts)).tolist()

    def _examples(self, frame: Frame) -> tuple[Array, Array]:
        """Their origins and their hashes."""
        job = self.prepared.job
        place = ["key", "time"] if job.window else ["file", "line"]
        if job.window and not job.columns.time:
            place.append("file")
        origins = np.concatenate([self.prepared.origins(frame, part) for part in self.parts])
        hashes = np.zeros(len(origins), np.uint64)
        for name in place:
            hashes = hashing.mix(hashes + frame[name][origins].astype(np.uint64))
        return origins, hashes

    def sample(self) -> Array:
        """Sorted hashes."""
        count = sum(int(self.prepared.counts(part).sum()) for part in self.parts)
        every = np.uint64(max(1, count // COMPARED_EXAMPLES))
        found = (self._examples(self.prepared.frame(block))[1] for block in self.blocks)
        return _sorted([hashes[hashes % every == 0] for hashes in found])

    def among(self, wanted: Array) -> Array:
        found = (self._examples(self.prepared.frame(block))[1] for block in self.blocks)
        return _sorted([hashes[_within(hashes, wanted)] for hashes in found])

    def score(self, served: Served, wanted: Array, classes: list[str]) -> Scores:
        """A class that the model does not know has a share of 0."""

        def choose(frame: Frame) -> Array:
            origins, hashes = self._examples(frame)
            return np.asarray(origins[_within(hashes, wanted)])

        scorer = Scorer.of(self.prepared, classes)
        places = [classes.index(name) for name in served.trained.preprocessing.classes]
        for batch, predicted in served.over(self.prepared, self.blocks, choose):
            if classes:
                shares = np.zeros((*predicted.shape[:-1], len(classes)))
                shares[..., places] = predicted
                predicted = shares
            scorer.add(batch[SERIES], observed_in(self.prepared.job, batch), predicted)
        return scorer.summary(with_series=False)


def _sorted(pieces: list[Array]) -> Array:
    return np.sort(np.concatenate([np.zeros(0, np.uint64), *pieces]))


def _within(hashes: Array, wanted: Array) -> Array:
    """`wanted` is sorted and not empty."""
    return np.asarray(wanted[np.searchsorted(wanted[:-1], hashes)] == hashes)


def compare(prepared: Prepared, new: Served, as_old_sees_it: Prepared, old: Trained) -> Scores | None:
    """On the new model's test part, or failing that its validation part. None if no example is left."""
    ours = _Unseen(prepared, ("test",) if prepared.counts("test").any() else ("validation",))
    theirs = _Unseen(as_old_sees_it, ("validation", "test"))
    candidates = ours.sample()
    common = theirs.among(candidates) if len(candidates) else candidates
    if not len(common):
        return None
    classes = sorted({*new.trained.preprocessing.classes, *old.preprocessing.classes})
    new_scores, old_scores = ours.score(new, common, classes), theirs.score(Served(old), common, classes)
    if prepared.job.model.quantiles != old.job.model.quantiles:  # other levels are another measure
        old_scores.pop("pinball", None)
        old_scores.pop("coverage", None)
    return {"run_id": old.run.id, "examples": len(common), "new": new_scores, "current": old_scores}
