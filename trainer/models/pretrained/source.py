"""This module fetches pretrained weights once, from a hub or a folder, and keeps a copy in the job's output."""

import errno
import hashlib
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from trainer import codec, storage
from trainer.cluster import signals
from trainer.cluster.team import Team
from trainer.config import Job
from trainer.data.cache import Cache, entry_name
from trainer.errors import InputError, RetryableError, out_of_resources
from trainer.models.pretrained.architecture import Architecture
from trainer.monitoring import log
from trainer.storage import layout
from trainer.storage.retries import is_passing

_CONFIG, _WEIGHTS, _CARD = "config.json", "model.safetensors", "README.md"
# By name, since the hub's client has changed its HTTP library before. The last is of a name that the hub forbids.
_NO_WAY = (
    "ConnectError",
    "ConnectTimeout",
    "ProxyError",
    "OfflineModeIsEnabled",
    "FileMetadataError",
    "HFValidationError",
)
_WAY_OUT = (
    f"Set model.source to amazon/chronos-2, or to a folder on a disk or in a bucket with its {_CONFIG} and {_WEIGHTS}."
)


class Provenance(TypedDict):
    """A Provenance is what a run records about where its pretrained weights came from."""

    source: str
    revision: str | None  # the hub's commit
    sha256: str
    license: str | None  # as the model card states it


class _Entry(TypedDict):
    origin: Provenance
    config: str
    size: int


@dataclass(frozen=True)
class Source:
    """A Source is a set of pretrained weights on this machine, ready to load."""

    provenance: Provenance
    architecture: Architecture
    path: Path  # of the weights, on this machine


def fetch(job: Job, cache: Cache, team: Team) -> Source:
    """Return the job's pretrained weights, whose file lasts as long as `cache`.

    If they cannot be found, all workers raise the same InputError. A busy hub raises RetryableError, so that `auto`
    does not publish a model without them because of a passing fault.
    """
    try:
        entry = team.from_chief(lambda: _cached(job, cache))
    except InputError as error:
        raise InputError(f"model.source: {error}") from None
    url = _weights_url(job, cache, entry)
    path = cache.scratch / _WEIGHTS if storage.is_remote(url) else Path(url)
    if storage.is_remote(url):
        storage.download(url, path)
    if _sha256(path) != entry["origin"]["sha256"]:
        _shared(job, cache).delete([url])
        raise RetryableError(f"The pretrained weights {url} are damaged. Run again, and they are fetched anew.")
    return Source(entry["origin"], Architecture.model_validate_json(entry["config"]), path)


def fetched_lately(output: str) -> set[str]:
    """Return the SHA-256 of each set of pretrained weights that the output's cache still refers to."""
    entries = storage.OwnFiles(storage.join(output, "cache"), layout.CACHE).entries("pretrained")
    records = (storage.read_json(each.url) for each in entries if each.url.endswith(".json"))
    return {record["origin"]["sha256"] for record in records if record}


def _shared(job: Job, cache: Cache) -> storage.OwnFiles:
    return layout.pretrained(job.output or str(cache.scratch))


def _weights_url(job: Job, cache: Cache, entry: _Entry) -> str:
    return _shared(job, cache).url(f"{entry['origin']['sha256']}.safetensors")


def _is_stored(job: Job, cache: Cache, entry: _Entry) -> bool:
    stored = storage.stat(_weights_url(job, cache, entry))
    return stored is not None and stored.size == entry["size"]


def _cached(job: Job, cache: Cache) -> _Entry:
    """Return the cache's entry for the job's source, after fetching and storing the weights if they are not there."""
    source = job.model.source
    name = entry_name("pretrained", source, [] if job.model.source_is_id else _versions(source))
    entry = cache.meta(name, _Entry)
    if not entry or not _is_stored(job, cache, entry):
        log.info(f"Fetching the pretrained weights {source} into {_shared(job, cache).folder}")
        files = _Hub(source) if job.model.source_is_id else _Folder(source, cache.scratch)
        config = _config(files.get(_CONFIG), source)
        weights = _checked(files.get(_WEIGHTS), Architecture.model_validate_json(config), source)
        origin = Provenance(source=source, revision=files.revision, sha256=_sha256(weights), license=_license(files))
        entry = _Entry(origin=origin, config=config, size=weights.stat().st_size)
        # The entry is written first, so that the weights are never pruned as unused.
        storage.write(storage.join(cache.root, f"{name}.json"), codec.dumps(entry))
        if not _is_stored(job, cache, entry):
            storage.upload(weights, _weights_url(job, cache, entry))
    cache.mark_used([name])
    return entry


def _versions(folder: str) -> list[str | None]:
    """Return the versions of a folder's files, which are fetched again when they are replaced."""
    entries = [storage.stat(storage.join(folder, name)) for name in (_CONFIG, _WEIGHTS)]
    return [entry.version if entry else None for entry in entries]


class _Folder:
    """A _Folder gives local paths for a model's files in a folder, on a disk or in a bucket."""

    revision = None

    def __init__(self, url: str, scratch: Path) -> None:
        self._url, self._scratch = url, scratch

    def get(self, name: str) -> Path | None:
        url = storage.join(self._url, name)
        if not storage.stat(url):
            return None
        if not storage.is_remote(url):
            return Path(url)
        storage.download(url, self._scratch / name)
        return self._scratch / name


class _Hub:
    """A _Hub downloads a model's files from Hugging Face, and notes their revision."""

    def __init__(self, source: str) -> None:
        self._id, _, self._wanted = source.partition("@")
        self.revision: str | None = None

    def get(self, name: str) -> Path | None:
        from huggingface_hub import constants, errors, hf_hub_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        disable_progress_bars()
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        try:
            path = Path(hf_hub_download(self._id, name, revision=self._wanted or None))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.RevisionNotFoundError:
            raise InputError(
                f"{self._id} has no revision {self._wanted!r}; name a branch, a tag or a commit."
            ) from None
        except errors.RepositoryNotFoundError:
            raise InputError(
                f"{self._id} is no folder, and Hugging Face has no such model, or wants an HF_TOKEN for it. {_WAY_OUT}"
            ) from None
        except Exception as error:  # of the client, of Xet, or of whichever HTTP library they use
            signals.check()
            if known := out_of_resources(error):
                raise known from None
            # A URL's query may hold a signature.
            reason = re.sub(r"\?[^\s)']+", "", str(error.__cause__ or error)).strip().partition("\n")[0].rstrip(".")
            way_out = (
                f"Without access to huggingface.co and *.hf.co, run `hf download {self._id} --local-dir FOLDER` "
                "elsewhere, copy the folder to a disk or a bucket, and set model.source to it."
            )
            if _will_pass(error, has_answered=bool(self.revision) and not constants.HF_HUB_OFFLINE):
                raise RetryableError(
                    f"Hugging Face cannot serve {self._id} just now ({reason}). Run again later. {way_out}"
                ) from None
            raise InputError(f"cannot fetch {self._id} from Hugging Face ({reason}). {way_out}") from None
        self.revision = path.parent.name
        return path


def _will_pass(error: BaseException, has_answered: bool) -> bool:
    """Say whether a later try may succeed. Only a refusal lasts, or a hub to which there has been no way at all.

    An unknown error passes, since `auto` would otherwise publish a model without these weights.
    """
    cause = error.__cause__ or error
    in_text = re.search(r"status \w+ error \((\d{3})", str(error))  # Xet's errors are only text.
    response = getattr(error, "response", getattr(cause, "response", None))
    status = int(in_text[1]) if in_text else getattr(response, "status_code", None)
    if status:
        return is_passing(status)
    if isinstance(cause, OSError) and cause.errno in (errno.EACCES, errno.EROFS):  # the hub's cache on this machine
        return False
    return has_answered or type(cause).__name__ not in _NO_WAY


def _config(path: Path | None, source: str) -> str:
    if not path:
        raise InputError(f"{source} has no {_CONFIG}. {_WAY_OUT}")
    text = path.read_text("utf-8-sig", "replace")
    try:
        Architecture.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        found = f"{key} is {fault['input']!r:.60}" if fault["type"] == "literal_error" else f"{key} {fault['msg']}"
        raise InputError(
            f"{source} is not of the Chronos-2 architecture ({_CONFIG}: {found.strip()}). {_WAY_OUT}"
        ) from None
    return text


def _checked(path: Path | None, architecture: Architecture, source: str) -> Path:
    if not path:
        raise InputError(f"{source} has no {_WEIGHTS}. {_WAY_OUT}")
    try:
        with safe_open(path, "np") as file:
            names = file.keys()
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in names}
    except SafetensorError as error:
        raise InputError(
            f"the {_WEIGHTS} of {source} is cut short or damaged ({path.stat().st_size:,} bytes: {error}). "
            "Delete it, and copy or download it again."
        ) from None
    for name, shape in architecture.shapes().items():
        if shapes.get(name) != shape:
            raise InputError(
                f"the {_WEIGHTS} of {source} does not fit its {_CONFIG}: {name} is "
                f"{shapes.get(name, 'absent')}, and should be {shape}. Take both files from one model."
            )
    return path


def _license(files: _Folder | _Hub) -> str | None:
    card = files.get(_CARD)
    found = card and re.search(r"^license: *['\"]?([\w.+-]+)", card.read_text("utf-8", "replace"), re.MULTILINE)
    return found[1] if found else None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
