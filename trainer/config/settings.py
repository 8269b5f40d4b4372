"""The sections of a job are put together here, with the facts that follow from several of them."""

from typing import Annotated

from pydantic import Field

from trainer.config.kinds import Kind, kind_named
from trainer.config.sections import (
    Cache,
    Columns,
    Data,
    Distribution,
    Forecasting,
    Model,
    Promotion,
    Scaling,
    Section,
    Split,
    Text,
    Train,
    Tune,
    Window,
)


class JobSettings(Section):
    """JobSettings hold the sections of a job. Other packages use the subclass `Job`, which also validates them."""

    name: Annotated[Text, Field(min_length=1)] = "job"
    data: Data = Data()
    columns: Columns
    window: Window | None = None
    split: Split = Split()
    scaling: Scaling = Scaling()
    model: Model = Model()
    forecast: Forecasting = Forecasting()
    train: Train = Train()
    distribution: Distribution = Distribution()
    promotion: Promotion = Promotion()
    cache: Cache = Cache()
    tune: Tune = Tune()
    output: Text | None = None

    @property
    def classifies(self) -> bool:
        """Whether the target is a category rather than a number."""
        return self.columns.type_of(self.columns.target[0]) == "category"

    @property
    def kind(self) -> Kind:
        """The kind of model. Without `model.kind`, it is `lstm` for windows and `mlp` for plain rows."""
        return kind_named(self.model.kind or ("lstm" if self.window else "mlp"))

    @property
    def uses_source(self) -> bool:
        """Whether the model may need the pretrained weights at `model.source`."""
        return self.kind.pretrained or self.kind.blends

    @property
    def runs_pretrained(self) -> bool:
        """Whether the pretrained model, which is costly, is the job's or among `auto`'s. It predicts no rates."""
        is_tried = self.continues_targets and self.model.effort != "quick" and self.loss != "poisson"
        return self.kind.pretrained or (self.kind.blends and is_tried)

    @property
    def loss(self) -> str:
        """The name of the training loss: `pinball` for quantiles, or else `train.loss` or its default."""
        if self.model.quantiles:
            return "pinball"
        of_numbers = "mae" if self.kind.pretrained else "mse"  # the pretrained model predicts the median
        return self.train.loss or ("cross_entropy" if self.classifies else of_numbers)

    @property
    def relative_loss(self) -> bool:
        """Whether each example's loss is divided by the size of the changes in its own past."""
        wanted = self.train.relative_loss
        return (self.kind.relative if wanted is None else wanted) and self.continues_targets

    @property
    def continues_targets(self) -> bool:
        """Whether the targets are numbers whose own past is an input."""
        return not self.classifies and set(self.columns.target) <= set(self.columns.features)

    @property
    def masks(self) -> bool:
        """Whether absent and missing steps stay in an example, marked as unknown."""
        return self.window is not None and self.window.min_length is not None

    @property
    def calibrates(self) -> bool:
        """Whether the model's quantiles or class probabilities are calibrated on validation."""
        return self.model.calibrate is True and (self.classifies or bool(self.model.quantiles))

    @property
    def threshold(self) -> float | str | None:
        """The threshold between two classes, a probability or `f1`, or None if there is none.

        A user's own model may give `model.threshold` another meaning, so any other value counts as None.
        """
        given = self.model.threshold
        return given if self.classifies and (given == "f1" or (isinstance(given, float) and 0 < given < 1)) else None

    @property
    def takes_new_series(self) -> bool:
        """Whether a series without any past is forecast too."""
        return self.window is not None and self.window.min_length == 0

    @property
    def gives_means(self) -> bool:
        """Whether the mean is forecast beside the median or the point forecast."""
        return self.forecast.sums or (self.kind.blends and bool(self.model.quantiles))

    @property
    def takes_holes(self) -> bool:
        """Whether a missing input number reaches the model marked as unknown, instead of dropping its example."""
        return self.masks or self.columns.holes == "mask"

    @property
    def history_columns(self) -> tuple[str, ...]:
        """The columns of which one must have a value for a step to count towards `window.min_length`.

        These are the targets that are also features, or else the features, or else the known-future columns.
        """
        columns = self.columns
        return (
            tuple(name for name in columns.target if name in columns.features)
            or columns.features
            or columns.known_future
        )
