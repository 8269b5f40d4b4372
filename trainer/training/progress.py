"""These records say how far a fit has come. With its tensors, they let it resume as if it had never stopped."""

from dataclasses import dataclass, field
from typing import TypedDict

from trainer.config import Train


class Epoch(TypedDict):
    """An Epoch is one entry in a fit's history."""

    epoch: int
    examples: int
    train_loss: float | None  # none in epoch 0
    validation_loss: float | None
    seconds: float


class Throughput(TypedDict):
    """Throughput records how fast all workers trained together, and how many blocks they read."""

    examples_per_second: float
    input_wait_share: float
    replicas: int
    blocks: int
    blocks_read: list[int]  # by each worker, in the first epoch


@dataclass
class Progress:
    """Progress is a fit's current step, its sums for the current epoch and the history of the finished epochs."""

    step: int = 0  # counted over all epochs; the data's position and the random state follow from it
    loss: float = 0  # this and the next two are sums over the current epoch
    examples: int = 0
    seconds: float = 0
    history: list[Epoch] = field(default_factory=list)  # a pretrained model's begins with epoch 0
    best_epoch: int = 0
    cut_short: bool = False

    @property
    def epochs(self) -> int:
        """The number of epochs that have ended."""
        return self.history[-1]["epoch"] if self.history else 0

    @property
    def best_loss(self) -> float | None:
        """The validation loss of the best epoch, or None if there is none."""
        return next((each["validation_loss"] for each in self.history if each["epoch"] == self.best_epoch), None)

    def close_epoch(self, validation_loss: float | None) -> bool:
        """Add the epoch to the history, and say whether it is the best so far. Without validation, it always is."""
        best = self.best_loss
        self.history.append(
            {
                "epoch": self.epochs + 1 if self.step else 0,
                "examples": self.examples,
                "train_loss": self.loss / self.examples if self.examples else None,
                "validation_loss": validation_loss,
                "seconds": round(self.seconds, 3),
            }
        )
        self.loss = self.examples = self.seconds = 0
        if validation_loss is None or best is None or validation_loss < best:
            self.best_epoch = self.epochs
        return self.best_epoch == self.epochs

    def is_done(self, train: Train) -> bool:
        """Say whether training is over: it was cut short, or has used up its epochs or its patience."""
        return self.cut_short or self.epochs >= train.epochs or 0 < train.patience <= self.epochs - self.best_epoch
