"""A draft collects the proposed settings of a job beside those that the user has set."""

from dataclasses import dataclass, field
from typing import Any

from trainer.config import Data, Job, document
from trainer.config.kinds import Kind, kind_named
from trainer.errors import InputError

INPUTS = ("features", "static", "known_future")


@dataclass
class Draft:
    """A Draft holds a job's settings so far, with a remark on each proposal. It never changes what the user set."""

    settings: dict[str, Any]
    remarks: dict[str, str] = field(default_factory=dict)
    offers: dict[str, tuple[object, str]] = field(default_factory=dict)  # values that stay comments, with their remarks

    def __post_init__(self) -> None:
        for name, value in self.settings.items():
            is_section = name in Job.model_fields and name not in ("name", "output")
            if is_section and value is not None and not isinstance(value, dict):
                raise InputError(f"--set {name}: it holds keys; set one of them, as {name}.KEY=VALUE.")
        if self.has("columns.target") and not self.names("target"):
            raise InputError("--set columns.target: name a column, or leave it to be drafted.")

    def section(self, name: str) -> dict[str, Any]:
        """Return the settings of one section, which are empty if it has none."""
        return self.settings.get(name) or {}

    def has(self, path: str) -> bool:
        """Return whether a key such as `window.step` has been set or proposed."""
        section, key = path.split(".")
        return key in self.section(section)

    def get(self, path: str, default: object = None) -> Any:
        """Return the value of a key such as `window.step`, or `default` if it is absent."""
        section, key = path.split(".")
        return self.section(section).get(key, default)

    def by_column(self, path: str) -> dict[str, Any]:
        """Return a map by column, such as `columns.types`, which is empty if it is absent or is no map."""
        given = self.get(path)
        return given if isinstance(given, dict) else {}

    def propose(self, path: str, value: object, remark: str = "") -> None:
        """Set a key, with a remark, unless it is set already. None, or an empty text, list or map, sets nothing."""
        section, key = path.split(".")
        if (value or value == 0) and not self.has(path):
            self.settings[section] = self.section(section) | {key: value}
            self.remarks[path] = remark

    def propose_by_column(self, path: str, values: dict[str, Any], remark: str = "") -> None:
        """Propose entries of a map by column, such as `columns.types`, and keep those that it has already."""
        given = self.get(path)
        if not self.has(path):
            self.propose(path, values, remark)
        elif isinstance(given, dict) and values:
            for name, value in values.items():
                both = isinstance(value, dict) and isinstance(given.get(name), dict)
                given[name] = value | given[name] if both else given.get(name, value)
            if self.remarks.get(path):
                self.remarks[path] += f" {remark}"

    def names(self, *keys: str) -> tuple[str, ...]:
        """Return the column names under these keys of the `columns` section."""
        given = [each for key in keys if (each := self.get(f"columns.{key}")) is not None]
        return tuple(str(name) for each in given for name in (each if isinstance(each, list | tuple) else [each]))

    @property
    def kind(self) -> Kind:
        """Return the kind of model that the draft names, which is `auto` by default."""
        return kind_named(str(self.get("model.kind", "auto")))

    @property
    def data(self) -> Data:
        """Return the `data` section so far, validated."""
        return document.validated(Data, self.section("data"), "--set data")

    @property
    def target(self) -> str:
        """Return the first target, once one is set or proposed."""
        return self.names("target")[0]

    @property
    def reach(self) -> int:
        """Return the steps from the last input to the last target, once the horizon is set or proposed."""
        return int(self.get("window.lead", 1) + self.get("window.horizon") - 1)

    @property
    def continues_targets(self) -> bool:
        """Return whether the targets are numbers whose own past is an input."""
        return set(self.names("target")) <= set(self.names("features")) and self.type_of(self.target) == "number"

    def type_of(self, name: str) -> str:
        """Return the type that the draft gives a column."""
        usual = "category" if name in self.names("series") else "number"
        return str(self.by_column("columns.types").get(name, usual))

    def job(self) -> Job:
        """Return the settings as a job, and refuse them if they make none."""
        return document.validated(Job, self.settings, "Cannot draft a job")

    def finish(self) -> None:
        """Validate the settings, and put them in the order in which a job declares them."""
        self.settings = {name: given for name, given in self.settings.items() if given is not None}
        ordered = {}
        for name, section in self.job():
            if isinstance(given := self.settings.get(name), dict):
                ordered[name] = {key: given[key] for key, _ in section if key in given}
            elif given is not None:
                ordered[name] = given
        self.settings = ordered
