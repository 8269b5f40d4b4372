"""This package keeps what lasts under a job's output: its runs, the model in service and the issued forecasts.

Start with `run.py`, which is a run's folder, and then `publish.py`, which stores a model and puts it through the *gate*
(the comparison with the model in service) into the *registry* (the numbered versions). An *issue* is a forecast that is
checked (`newest.py`), kept (`archive.py`) and later scored (`tracking.py`).
"""
