"""A job is loaded, changed and validated here. `settings.py` lists its sections, and what follows from them."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import SerializerFunctionWrapHandler, ValidationError, model_serializer, model_validator

from trainer.config import document
from trainer.config.kinds import CHOSEN_BY_AUTO, kind_named
from trainer.config.rules import faults
from trainer.config.sections import Section
from trainer.config.settings import JobSettings
from trainer.errors import InputError


class Job(JobSettings):
    """A Job says what to read, what to learn and where to leave the result.

    Load one from a file with `Job.load`, or pass its sections as dicts.
    """

    @classmethod
    def load(cls, path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Self:
        """Read a job file. Each override is `key.path=value`, as `--set` takes it."""
        settings = document.read(path, overrides)
        job = document.validated(cls, settings, str(path))
        required = {"name": settings.get("name"), "data.files": job.data.files, "output": job.output}
        for key, value in required.items():
            if value in (None, (), ""):
                raise InputError(f"{path}: {key} is required; add it.")
        return job.relative_to(os.path.dirname(path))

    def relative_to(self, folder: str) -> Self:
        """Return the same job with every local path made absolute, starting from `folder`."""

        def place(path: Any) -> Any:
            if isinstance(path, list):
                return [place(each) for each in path]
            if path is None or "://" in path:
                return path
            return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))

        settings = self.model_dump(mode="json")
        parts = [part for part in settings["split"].values() if isinstance(part, dict)]
        scalers = settings["scaling"]["load"]
        places = [(settings, "output"), *((settings["data"], key) for key in ("files", "static", "join"))]
        if self.uses_source and (not self.model.source_is_id or os.path.isdir(place(self.model.source))):
            places.append((settings["model"], "source"))
        for section, key in places + [(part, "files") for part in parts] + [(scalers, g) for g in scalers]:
            section[key] = place(section[key])
        return self.model_validate(settings)

    def changed(self, settings: Mapping[str, object]) -> Self:
        """Return the job with these settings changed, and validate it again. Keys are dotted, as for `--set`."""
        sections = self.model_dump(mode="json")
        for key, value in settings.items():
            document.apply(sections, f"{key}={json.dumps(value, ensure_ascii=False)}")
        try:
            return self.model_validate(sections)
        except ValidationError as error:
            raise InputError(document.explain(error, Job)) from error

    @model_validator(mode="before")
    @classmethod
    def _with_pretrained_defaults(cls, given: Any) -> Any:
        """Write the pretrained model's own defaults into the job, so that a stored job keeps them."""
        model = _keys_set(given.get("model")) if isinstance(given, dict) else None
        if not isinstance(model, dict) or not kind_named(str(model.get("kind"))).pretrained:
            return given
        rate = 1e-5 if model.get("adapt") == "all" else 1e-4
        defaults: dict[str, dict[str, object]] = {
            "train": {"learning_rate": rate, "batch_size": 32, "steps_per_epoch": 100, "epochs": 10, "patience": 3},
            "split": {"max_examples": 2000},
            "scaling": {"method": "none"},  # it scales each window; centring would cost small series their precision
        }
        sections = {name: _keys_set(given.get(name, {})) for name in defaults}
        return given | {name: defaults[name] | keys for name, keys in sections.items() if isinstance(keys, dict)}

    @model_validator(mode="before")
    @classmethod
    def _masking_what_is_unavailable(cls, given: Any) -> Any:
        """Default to `window.min_length: 1` under `columns.available`, or one closed day would cost whole windows."""
        sections = given if isinstance(given, dict) else {}
        columns, window = _keys_set(sections.get("columns")), _keys_set(sections.get("window"))
        if not (isinstance(columns, dict) and isinstance(window, dict)):
            return given
        if columns.get("available") and window.get("min_length") is None:
            return given | {"window": window | {"min_length": 1}}
        return given

    @model_serializer(mode="wrap")
    def _without_what_auto_chooses(self, serialize: SerializerFunctionWrapHandler) -> Any:
        """Leave out the unset keys that `auto` chooses, or they would count as set when the job is read again."""
        settings = serialize(self)
        if self.kind.blends:
            for section, keys in CHOSEN_BY_AUTO.items():
                for key in set(keys) - getattr(self, section).model_fields_set:
                    settings.get(section, {}).pop(key, None)
        return settings

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if fault := next(faults(self), None):
            raise ValueError(fault)
        return self


def _keys_set(section: object) -> object:
    """Return a Section as a dict of the keys that were set, and any other value unchanged."""
    return section.model_dump(exclude_unset=True) if isinstance(section, Section) else section
