"""What the timing of training tells Prometheus."""

from trainer.monitoring.metrics import Metrics
from trainer.training.engine import Steps
from trainer.training.pace import Pace


def test_a_short_last_batch_that_misses_a_worker_leaves_its_throughput_standing():
    metrics = Metrics()
    pace = Pace(metrics, None)
    for step, own in enumerate([100, 100, 0], 1):
        pace.note(Steps(1, 1.0, 300, False, 1, own_examples=own, waited=0.0), 0.5, step, 1.0)
    assert metrics.registry.get_sample_value("shardfit_examples_per_second") == 200
