"""This module types what a run's summary says about the candidates that `auto` has tried."""

from typing import NotRequired, TypedDict


class Standing(TypedDict):
    """A Standing is one candidate's row in the leaderboard."""

    model: str
    validation: float | None  # its loss
    weight: float
    mean_weight: NotRequired[float]  # in the blend of the means
    seconds: float
