"""`predict --issue` pushes its metrics to a Prometheus Pushgateway here.

They have their own group and their own names, so that a good forecast never hides a failed training run.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from http.client import HTTPException

from prometheus_client import CollectorRegistry, Gauge, push_to_gateway, pushadd_to_gateway

from trainer.monitoring import log


@dataclass(frozen=True)
class IssueFigures:
    """IssueFigures describe the newest issued forecast, and the recent scores."""

    issued: float  # when the newest origin first had a forecast, in seconds since 1970
    interval: float  # the usual seconds from one origin to the next
    version: int
    series: int
    warnings: int
    scores: Mapping[str, Mapping[str, object]]  # by source: live, baseline or test


def push(gateway: str, name: str, standing: IssueFigures | None) -> None:
    """Push an issue's figures or, if `standing` is None, that it failed.

    A gateway that is down causes only a warning.
    """
    registry = CollectorRegistry()

    def gauge(metric: str, text: str, *labels: str) -> Gauge:
        return Gauge(metric, text, labels, namespace="shardfit_forecast", registry=registry)

    gauge("refused", "Whether the last forecast was refused, or failed").set(standing is None)
    if standing:
        gauge("issued_timestamp_seconds", "When the newest origin was first issued").set(standing.issued)
        gauge("interval_seconds", "The usual time from one origin to the next").set(standing.interval)
        gauge("version", "The version of the model that made the last forecast").set(standing.version)
        gauge("series", "The series in the last forecast").set(standing.series)
        gauge("warnings", "What was unusual in the newest data").set(standing.warnings)
        score = gauge("score", "Of recent forecasts, of their baseline, and of the model's test", "metric", "source")
        for source, scores in standing.scores.items():
            for metric, value in scores.items():
                if isinstance(value, int | float):
                    score.labels(metric, source).set(value)
    try:  # A failure leaves the last success's figures standing.
        send = push_to_gateway if standing else pushadd_to_gateway
        send(gateway, "shardfit", registry, {"name": name, "command": "predict"}, timeout=10)
    except (OSError, ValueError, HTTPException) as error:
        log.warning(f"Could not push the result to {gateway}: {error}")
