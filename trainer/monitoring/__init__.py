"""This package tells people and machines how a run is going.

Start with `log.py`, which writes the log lines. `metrics.py` and `forecasts.py` hold the Prometheus metrics of training
and of issued forecasts, and `kube.py` posts Kubernetes Events.
"""
