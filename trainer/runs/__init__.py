"""This package keeps what lasts under a job's output: its runs, the model in service and the issued forecasts.

Start with `run.py`, which is a run's folder. A model passes the *gate* (the comparison with the model in service) into
the *registry* (the numbered versions). An *issue* is a forecast that is checked (`night.py`), kept (`archive.py`) and
later scored (`tracking.py`).
"""
