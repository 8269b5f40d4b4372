"""This module lists the kinds of model and their traits. Other code asks for a trait, never for a kind by name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    """A Kind says what one kind of model needs of a job, and how it learns."""

    name: str
    continues: bool = False  # It continues numbers from their own past, so the targets must be features.
    recurrent: bool = False  # It reads its inputs step by step, which XLA speeds up on a CPU.
    relative: bool = False  # Its loss is relative unless the job says otherwise.
    recent: bool = False  # It reads only the recent past of the known-future columns.
    solved: bool = False  # It is fitted in one go on a sample, without gradient descent.
    pretrained: bool = False  # It starts from the weights at `model.source`.
    blends: bool = False  # It tries several other kinds, and blends them.
    own: bool = False  # It is the user's own code.


KINDS = {  # These are the kinds that a job can name.
    kind.name: kind
    for kind in (
        Kind("auto", relative=True, blends=True),
        Kind("pretrained", continues=True, relative=True, pretrained=True),
        Kind("trees", relative=True, recent=True, solved=True),
        Kind("lstm", recurrent=True),
        Kind("mlp"),
        Kind("forecaster", continues=True),
    )
}
# These are only candidates of `auto`.
SEASONAL_NAIVE, SMOOTHING, LINEAR = (
    Kind(name, continues=True, recent=True, solved=True) for name in ("seasonal naive", "smoothing", "linear")
)
RECENT_FORECASTER = Kind("recent forecaster", continues=True, recent=True)
LONG_RUN_TREES = Kind("long-run trees", relative=True, recent=True, solved=True)
NEWCOMERS = Kind("trees for new series", solved=True)  # They join any kind under `window.min_length: 0`.

# `auto` chooses these settings for its networks unless the job has written them, so their defaults mean nothing there.
CHOSEN_BY_AUTO = {
    "model": ("units", "layers", "dropout", "members"),
    "train": ("epochs", "steps_per_epoch", "batch_size", "learning_rate", "weight_decay"),
}


def kind_named(name: str) -> Kind:
    """Return the built-in kind of this name, or else that of a user's `package.module:function`."""
    return KINDS.get(name) or Kind(name, own=True)
