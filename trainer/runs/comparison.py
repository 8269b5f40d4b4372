"""Two models are scored on the same examples, which neither has trained on, each with its own preprocessing."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from trainer.cluster.tasks import ResultStore, Task
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.config import Part
from trainer.data import hashing
from trainer.data.frame import Frame
from trainer.data.listing import list_tables
from trainer.data.partitioned import partition
from trainer.data.prepare import Prepared, apply_split
from trainer.data.timeline import LATEST
from trainer.forecasts import making
from trainer.forecasts.portions import Portion, portions, sample_sizes
from trainer.monitoring import log
from trainer.pipeline.gather import Chosen, choosing, in_sample
from trainer.runs.records import Compared
from trainer.runs.trained import Trained
from trainer.scoring import scales
from trainer.scoring.evaluate import difference
from trainer.scoring.metrics import Scores
from trainer.scoring.scorer import Basis, Scorer, State
from trainer.scoring.tasks import PortionSums, by_shard, no_scores
from trainer.serving.served import Served
from trainer.training.checkpoints import Checkpoints

COMPARED_EXAMPLES = 1_000_000  # A larger part is sampled down to this many.
# A larger sample is taken if the noise in that of `split.max_examples` is over this share, and hides the better model.
_WIDE_NOISE, _SECOND_SAMPLE = 0.05, 1000
Outcome = Compared | Literal["old model fails"] | None


class _Scored(PortionSums):
    """A _Scored has the sums of the `new` and the `current` model, on the examples that the latter can predict."""

    common: int  # the examples that neither model has trained on


def as_seen_by(old: Trained, prepared: Prepared, team: Team) -> Prepared:
    """Prepare the same shards under the old run's job and split. Rows that have come since are in its test part."""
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
        rows = partition(job, listing, team, trained_step=old.step)
        # Both jobs have the same series, and so the same shards, unless a table that only one joins adds some.
        places = [at for at, each in enumerate(rows.shards) if each["number"] <= prepared.shards[-1]["number"]]
        return apply_split(job, rows.of_shards(places), split, team, strict=False)


@dataclass(frozen=True)
class Comparison:
    """A Comparison scores both models on those of the new one's scored examples that the old one did not train on."""

    prepared: Prepared
    part: Part  # in which the new model was scored
    new: Trained
    old: Trained
    of_twins: bool = True  # if not, the refitted models are scored, although they have learnt from the examples

    def result(self, team: Team, folder: Checkpoints) -> Outcome:
        """Return the scores on every worker. Raise InputError if the old job cannot read today's data.

        Return None if the models have no unseen example in common, and "old model fails" if that can predict none.
        """
        most = min(COMPARED_EXAMPLES, self.prepared.job.split.max_examples or COMPARED_EXAMPLES)
        found = self._on_sample(most, team, folder.results)
        count = self.prepared.counts(self.part).sum()
        if most < min(count, _SECOND_SAMPLE, COMPARED_EXAMPLES) and isinstance(found, dict) and _is_open(found):
            return self._on_sample(_SECOND_SAMPLE, team, folder.under("more").results)
        return found

    def _on_sample(self, most: int, team: Team, store: ResultStore) -> Outcome:
        prepared, part = self.prepared, self.part
        sizes, theirs = sample_sizes(prepared, part, most), as_seen_by(self.old, prepared.for_sample(part, most), team)
        tasks = [
            Task(partial(self._score, each, sizes[each.shard], theirs), store, str(number))
            for number, each in enumerate(portions(prepared, sizes))
        ]
        team.run("Comparing the model with the one in service", tasks)
        return team.from_chief(lambda: self._folded(tasks))

    def _folded(self, tasks: Sequence[Task[_Scored]]) -> Outcome:
        both = no_scores(self.prepared).extend(by_shard(self.prepared, map(Task.result, tasks)))
        if not (scores := both.scores()):
            return "old model fails" if any(task.result()["common"] for task in tasks) else None
        new, current = scores["new"], scores["current"]
        if self.prepared.job.model.quantiles != self.old.job.model.quantiles:  # other levels are another measure
            current.pop("pinball", None)
            current.pop("coverage", None)
            current.pop("sql", None)
        apart, error = difference(both.scorer("new"), both.scorer("current")), _mean_error(current)
        noise = None if apart["high"] is None or apart["low"] is None else (apart["high"] - apart["low"]) / 2 / error
        return Compared(run_id=self.old.run.id, examples=current["examples"], new=new, current=current, noise=noise)

    def _score(self, portion: Portion, most: int, as_old_sees_it: Prepared) -> _Scored:
        ours, part = portion.prepared, self.part
        theirs, sample = as_old_sees_it.holding(ours.series.ids), portion.of_part(part, most)
        wanted = _sorted([_places(ours, frame, origins) for frame, origins in in_sample(ours, part, sample)])
        # An example lies in the same block for both jobs if they read the same blocks, as they usually do.
        blocks = list(sample) if theirs.blocks == ours.blocks else range(len(theirs.blocks))
        blocks = [each for each in blocks if theirs.counts("validation")[each] or theirs.counts("test")[each]]

        def unseen(frame: Frame) -> Array:
            return np.concatenate([theirs.origins(frame, "validation"), theirs.origins(frame, "test")])

        basis = scales.basis(ours, part)  # Both are scored on the new model's scales.
        chosen = _among(theirs, choosing(theirs, blocks, unseen), wanted)
        current, common, finite = self._scored_by(self.old, theirs, chosen, ours, basis)
        new, _, _ = self._scored_by(self.new, ours, _among(ours, in_sample(ours, part, sample), finite), ours, basis)
        return _Scored(shard=portion.shard, common=common, states={"new": new, "current": current})

    def _scored_by(
        self, trained: Trained, prepared: Prepared, chosen: Chosen, ours: Prepared, basis: Basis
    ) -> tuple[State, int, Array]:
        """Return a model's sums by our series, how many examples it was given, and the places of those scored.

        The old model is scored only where its outputs are finite. A class that a model does not know has a share of 0.
        """
        scorer, count, scored = Scorer(basis), 0, []
        own, classes = trained.preprocessing.classes, self._classes
        for forecast in making.of_chosen(self._served[trained.run.id], prepared, chosen):
            count += len(forecast)
            forecast = forecast.take(forecast.finite) if trained is self.old else forecast
            if classes:
                shares = np.zeros((*forecast.outputs["shares"].shape[:-1], len(classes)))
                shares[..., [classes.index(name) for name in own]] = forecast.outputs["shares"]
                forecast = replace(forecast, outputs={"shares": shares}, classes=classes)
                forecast = forecast if classes == own else replace(forecast, threshold=None)
            examples, keys = forecast.examples, prepared.series.keys[forecast.examples.series]
            assert examples.files is not None
            scored.append(_hashes(prepared, keys, examples.origins, examples.files, examples.lines))
            series = np.searchsorted(ours.series.keys[:-1], keys)
            scorer.add(replace(forecast, examples=replace(examples, series=series)))
        return scorer.state(), count, _sorted(scored)

    @cached_property
    def _classes(self) -> list[str]:
        return sorted({*self.new.preprocessing.classes, *self.old.preprocessing.classes})

    @cached_property
    def _served(self) -> dict[str, Served]:
        return {
            each.run.id: Served(each.job, each.preprocessing.classes, each.run.model_url(held_out=self.of_twins))
            for each in (self.old, self.new)
        }


def _mean_error(scores: Scores) -> float:
    """Return the MAE, or the share of wrong classes. It is never quite 0, so that one can divide by it."""
    return max(1 - (scores["accuracy"] or 0) if "accuracy" in scores else scores["mae"] or 0, 1e-30)


def _is_open(compared: Compared) -> bool:
    """Say whether the noise is wide, and hides which model is the better."""
    apart = abs(_mean_error(compared["new"]) / _mean_error(compared["current"]) - 1)
    noise = compared.get("noise")
    return noise is None or noise > max(apart, _WIDE_NOISE)


def _places(prepared: Prepared, frame: Frame, origins: Array) -> Array:
    """Return a hash of the place of the example at each of these rows."""
    lines = None if prepared.job.window else frame["line"][origins]
    return _hashes(prepared, frame["key"][origins], frame["time"][origins], frame["file"][origins], lines)


def _hashes(prepared: Prepared, keys: Array, times: Array, files: Array, lines: Array | None) -> Array:
    """Return a hash of each example's series and origin, or file and line, which is the same under any job."""
    if lines is not None:
        return hashing.of_places(files, lines)
    return hashing.of_places(keys if prepared.job.columns.time else keys + files, times)


def _among(prepared: Prepared, chosen: Chosen, wanted: Array) -> Chosen:
    """Yield those of the chosen examples whose places are among the `wanted`, which are sorted."""
    if len(wanted):
        for frame, origins in chosen:
            places = _places(prepared, frame, origins)
            yield frame, origins[wanted[np.searchsorted(wanted[:-1], places)] == places]


def _sorted(pieces: list[Array]) -> Array:
    return np.sort(np.concatenate([np.zeros(0, np.uint64), *pieces]))
