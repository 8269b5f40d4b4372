"""`predict --issue` pushes its metrics to a Prometheus Pushgateway here.

They have their own group and their own names, so that a good forecast never hides a failed training run.
"""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Gauge, push_to_gateway, pushadd_to_gateway

from trainer.monitoring.metrics import set_numbers, warning_if_down

_GAUGES = {
    "issued_timestamp_seconds": "When the newest origin was first issued",
    "interval_seconds": "The usual time from one origin to the next",
    "version": "The version of the model that made the last forecast",
    "series": "The series in the last forecast",
    "warnings": "What was unusual in the newest data",
}


def push(gateway: str, name: str, figures: Mapping[str, float] | None, **by_source: Mapping[str, object]) -> None:
    """Push an issue's figures by their gauges' names, and its scores. Without figures, push that it failed."""
    registry = CollectorRegistry()

    def gauge(metric: str, text: str, *labels: str) -> Gauge:
        return Gauge(metric, text, labels, namespace="shardfit_forecast", registry=registry)

    gauge("refused", "Whether the last forecast was refused, or failed").set(figures is None)
    if figures:
        for metric, text in _GAUGES.items():
            gauge(metric, text).set(figures[metric])
        score = gauge("score", "Of recent forecasts, of their baseline, and of the model's test", "metric", "source")
        for source, scores in by_source.items():
            set_numbers(score, scores, source)
    send = push_to_gateway if figures else pushadd_to_gateway  # A failure leaves the last success's figures standing.
    with warning_if_down(gateway):
        send(gateway, "shardfit", registry, {"name": name, "command": "predict"}, timeout=10)
