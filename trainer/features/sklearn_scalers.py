"""Scalers are saved and loaded as scikit-learn objects with joblib. Both take a second, so they are imported late."""

import io
from collections.abc import Collection
from typing import IO

import numpy as np

from trainer.cluster import signals
from trainer.errors import InputError
from trainer.features.scaler import Scaler


def dump(scaler: Scaler) -> bytes:
    """Return the bytes of a joblib file with an equal MinMaxScaler or StandardScaler. It does not take the log."""
    import joblib
    from sklearn.preprocessing import MinMaxScaler, StandardScaler

    if scaler.method == "minmax" or scaler.clip:
        low, high = scaler.clip or (0, 1)
        saved = MinMaxScaler((low, high), clip=bool(scaler.clip))
        saved.fit(scaler.center + np.array([[low], [high]]) * scaler.scale)
    else:
        saved = StandardScaler().fit(scaler.center[None])
        saved.scale_, saved.var_ = scaler.scale, scaler.scale**2
    saved.feature_names_in_ = np.array(scaler.columns, object)
    counts = scaler.count.astype(np.int64)
    saved.n_samples_seen_ = counts if np.ptp(counts) and isinstance(saved, StandardScaler) else counts.max()
    file = io.BytesIO()
    joblib.dump(saved, file)
    return file.getvalue()


def load(file: IO[bytes], origin: str, columns: tuple[str, ...], logged: Collection[str]) -> Scaler:
    """Return the Scaler for a user's joblib file, and refuse one that does not fit `columns`. `origin` names it."""
    import joblib
    from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

    try:
        loaded = joblib.load(file)
    except Exception as error:  # unpickling can raise anything
        signals.check()
        raise InputError(f"{origin} cannot be loaded with joblib: {error!r}. Save it with joblib.dump.") from None
    if not isinstance(loaded, MinMaxScaler | StandardScaler | RobustScaler | MaxAbsScaler):
        raise InputError(
            f"{origin} holds a {type(loaded).__name__}; "
            "give a MinMaxScaler, StandardScaler, RobustScaler or MaxAbsScaler."
        )
    if not hasattr(loaded, "n_features_in_"):
        raise InputError(f"{origin} has not been fitted; fit it before saving it.")
    names = list(getattr(loaded, "feature_names_in_", columns))
    if loaded.n_features_in_ != len(columns) or set(names) != set(columns):
        fitted_on = list(loaded.feature_names_in_) if hasattr(loaded, "feature_names_in_") else "unnamed"
        raise InputError(
            f"{origin} was fitted on {loaded.n_features_in_} columns ({fitted_on}), and the job has {len(columns)} "
            f"number columns there ({list(columns)}). Make them agree."
        )
    zeros = np.zeros(len(columns))
    center, scale, clip = zeros, zeros + 1 if loaded.scale_ is None else loaded.scale_, None
    if isinstance(loaded, MinMaxScaler):
        center, scale = -loaded.min_ / loaded.scale_, 1 / loaded.scale_
    elif isinstance(loaded, StandardScaler) and loaded.with_mean:
        center = loaded.mean_
    elif isinstance(loaded, RobustScaler) and loaded.with_centering:
        center = loaded.center_
    if getattr(loaded, "clip", False):
        low, high = getattr(loaded, "feature_range", (-1, 1))
        clip = (float(low), float(high))
    if not np.isfinite([center, scale]).all():
        raise InputError(f"{origin} was fitted on a column without values; fit it again.")
    order = [names.index(name) for name in columns]
    log = np.array([name in logged for name in columns])
    count = zeros + getattr(loaded, "n_samples_seen_", 0)
    return Scaler(columns, "loaded", log, center[order].astype(float), scale[order].astype(float), count[order], clip)
