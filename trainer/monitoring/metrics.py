"""These are a worker's Prometheus metrics. Each worker counts its own examples, so `sum()` gives the job's."""

import contextlib
import http.client
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    pushadd_to_gateway,
    start_http_server,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trainer.errors import InputError
from trainer.monitoring import log

_STEP_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

_DRIFT = {
    "distance": "From the training data, 0 to 1",
    "missing_share": "In the newest data",
    "moved": "1 if the column has drifted",
}


class _Progress(Collector):
    """This reads the worker's progress from the log, which every phase of every command tells of it."""

    def collect(self) -> Iterator[Metric]:
        done, left = log.tasks_in_hand()
        yield CounterMetricFamily("shardfit_progress", "Pieces of work of any kind, on this worker", log.advances)
        yield GaugeMetricFamily("shardfit_tasks_done", "Of the team's present tasks", done)
        yield GaugeMetricFamily("shardfit_tasks_left", "Of the team's present tasks", left)


class Metrics:
    """Metrics holds the figures that are scraped during a run, and the results that are pushed at its end."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._results = CollectorRegistry()  # those that outlive the run, on a Pushgateway
        self.registry.register(self._results)
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "shardfit", "registry": self.registry}
        self.registry.register(_Progress())
        self.examples = Counter("examples", "Examples that this worker trained on", **common)
        self.examples_per_second = Gauge("examples_per_second", "This worker's latest throughput", **common)
        self.loss = Gauge("loss", "Mean loss over all workers", ["part"], **common)
        self.epoch = Gauge("epoch", "The epoch in progress, from 1", **common)
        self.step = Gauge("step", "Steps taken in the run", **common)
        self.step_seconds = Histogram("step_seconds", "Time of a step", buckets=_STEP_BUCKETS, **common)
        self.input_wait = Counter("input_wait_seconds", "Time that steps waited for input", **common)
        self.rows_dropped = Gauge("rows_dropped", "Rows and examples left out; on the chief", ["reason"], **common)
        self.last_checkpoint = Gauge("last_checkpoint_timestamp_seconds", "On the chief; 0 before the first", **common)
        self.device = Gauge("device", "This worker's devices of this name", ["device"], **common)
        self.round = Gauge("round", "The origin of a backtest or the trial of a search in progress, from 1", **common)
        self.rounds = Gauge("rounds", "Origins or trials in all", **common)
        self._best_score = Gauge("best_score", "Of the origins or trials so far, in the job's metric", **common)
        self._best_score.set(math.nan)
        self._scores: set[float] = set()
        self._last_success = self._result("last_success_timestamp_seconds", "0 before the run has finished")

    @contextlib.contextmanager
    def served(self, port: int | None) -> Iterator[None]:
        """Serve the metrics over HTTP on this port during the block, or do nothing if it is None."""
        if port is None:
            yield
            return
        try:
            server, _ = start_http_server(port, registry=self.registry)
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot serve metrics on port {port}: {error}. Choose another --metrics-port.") from None
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()

    def note_score(self, score: float | None, better: str | None) -> None:
        """Take in the score of an origin or a trial, and show the best so far. `better` is "higher" or "lower"."""
        if score is not None:
            self._scores.add(score)
            self._best_score.set(max(self._scores) if better == "higher" else min(self._scores))

    def note_data(self, counts: Mapping[str, Any]) -> None:
        """Set the gauge of rows left out, by reason, from a run's row counts."""
        duplicates = counts["duplicate_rows"] - counts["kept_copies"]
        dropped = counts["dropped"] | {"bad": counts["bad_rows"], "duplicate": duplicates}
        for reason, count in dropped.items():
            self.rows_dropped.labels(reason).set(count)

    def _result(self, name: str, text: str, *labels: str) -> Gauge:
        """Return a new gauge among the results that are pushed."""
        return Gauge(name, text, labels, namespace="shardfit", registry=self._results)

    def note_success(self, summary: Mapping[str, Any], version: int | None) -> None:
        """Record that the run has finished, with the version in service and any new model's scores and drift."""
        self._last_success.set(time.time())
        self._result("run_failed", "Whether the last run failed").set(0)
        self._result("model_version", "The version in service").set(version or 0)
        if "promotion" in summary:
            columns = summary["drift"]["columns"] if summary["drift"] else {}
            for name, text in _DRIFT.items():
                values = {column: drift[name] for column, drift in columns.items()}
                set_numbers(self._result(f"drift_{name}", text, "column"), values)
            set_numbers(self._result("test_score", "The last trained model's scores", "metric"), summary["test"] or {})
            is_promoted, is_below = summary["promotion"]["promoted"], bool(summary.get("below_baseline"))
            self._result("promoted", "Whether the last trained model was promoted").set(is_promoted)
            self._result("below_baseline", "Whether the last trained model loses to its baseline").set(is_below)

    def push(self, gateway: str, name: str, failed: bool = False) -> None:
        """Push the run's results to a Pushgateway or, if it `failed`, only that fact.

        A failure leaves the last success's figures standing.
        """
        registry = CollectorRegistry() if failed else self._results
        if failed:
            Gauge("shardfit_run_failed", "Whether the last run failed", registry=registry).set(1)
        with warning_if_down(gateway):
            pushadd_to_gateway(gateway, "shardfit", registry, {"name": name}, timeout=10)


def set_numbers(gauge: Gauge, values: Mapping[str, object], *labels: str) -> None:
    """Set a gauge for each value that is a number, with the value's key as its first label."""
    for key, value in values.items():
        if isinstance(value, int | float):
            gauge.labels(key, *labels).set(value)


@contextlib.contextmanager
def warning_if_down(gateway: str) -> Iterator[None]:
    """Turn a failure to push to this gateway into a warning."""
    try:
        yield
    except (OSError, ValueError, http.client.HTTPException) as error:
        log.warning(f"Could not push the result to {gateway}: {error}")
