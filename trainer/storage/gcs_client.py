"""This module connects to Google Cloud Storage, retries transient failures, and turns the others into messages."""

import functools
import http.client
import os
import re
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import requests
import urllib3
from google.api_core import exceptions as api_errors
from google.auth import exceptions as auth_errors
from google.auth.credentials import AnonymousCredentials
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

from trainer import internals
from trainer.errors import AccessError, InputError, ShardfitError
from trainer.storage.retries import is_passing, request_timeout, retry

T = TypeVar("T")

_CONNECTIONS = 64  # Kept open; the default of 10 is fewer than the threads that share the client.
_SIGN_IN = (
    "Run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS to a key file, "
    "or on GKE give the pod's service account Workload Identity."
)
_PASSING = (
    ConnectionError,
    TimeoutError,
    DataCorruption,
    http.client.HTTPException,
    requests.ConnectionError,
    requests.Timeout,
    requests.JSONDecodeError,
    requests.exceptions.ChunkedEncodingError,
    urllib3.exceptions.HTTPError,
)
_connecting = threading.Lock()


def once(upload_size: int = 0) -> dict[str, Any]:
    """Return the arguments that turn the client's own retries off, since `retried` repeats whole operations."""
    return {"retry": None, "timeout": request_timeout(upload_size)}


def client() -> Any:
    """Return this process's client, for the emulator if STORAGE_EMULATOR_HOST is set."""
    with _connecting:
        return _connect(os.environ.get("STORAGE_EMULATOR_HOST"), os.getpid())


@functools.lru_cache(maxsize=4)
def _connect(emulator: str | None, process: int) -> Any:
    """Return a new client.

    `process` is part of the cache key, as a forked child must not share its parent's sockets.
    """
    # To label traces, the client would ask for each bucket's metadata in a thread, which the usual roles do not allow.
    os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
    if emulator:
        address = emulator if "://" in emulator else f"http://{emulator}"
        options = {"api_endpoint": address}
        connected = Client(project=None, credentials=AnonymousCredentials(), client_options=options)
    else:
        connected = Client(project=None)
    session, token_session = internals.sessions_of(connected)
    session.trust_env = not emulator  # An emulator is never reached through a proxy.
    if not session.is_mtls:
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS))
    token_session.hooks["response"].append(_raise_if_passing)
    return connected


def _raise_if_passing(response: requests.Response, **_: object) -> None:
    """Raise a token service's passing fault with its status, which most of google-auth's own errors leave out."""
    if is_passing(response.status_code):
        response.raise_for_status()


def _is_transient(error: BaseException) -> bool:
    status = None
    if isinstance(error, auth_errors.TransportError):
        # A metadata server that answers with a refusal is no longer starting up.
        status = getattr(error.args[-1], "status", 503) if error.args else 503
    elif isinstance(error, auth_errors.OAuthError):  # Federation's first exchange is made before there is a client.
        return not re.search(r"invalid_|unauthorized_|unsupported_|access_denied", str(error))
    elif isinstance(error, auth_errors.GoogleAuthError):
        # A RefreshError for a metadata server out of reach is not marked as retryable.
        causes = (error.__cause__, *error.args)
        return bool(error.retryable) or any(_is_transient(cause) for cause in causes if isinstance(cause, Exception))
    elif isinstance(error, api_errors.GoogleAPICallError):
        status = error.code
    elif isinstance(error, InvalidResponse):
        status = error.response.status_code
    return is_passing(status or 0) or isinstance(error, _PASSING)


def retried(action: str, url: str, operation: Callable[[], T]) -> T:
    """Run an operation with retries, and turn a lasting failure into a clear error.

    The operation must be safe to repeat, and must handle a missing object itself.
    """
    what = f"Cannot {action} {url}"
    try:
        return retry(what, operation, _is_transient, _cause)
    except auth_errors.GoogleAuthError as error:
        raise AccessError(f"{what}: no usable Google credentials ({_cause(error)}). {_SIGN_IN}") from error
    except api_errors.Unauthorized as error:
        raise AccessError(f"{what}: the credentials were refused ({_cause(error)}). {_SIGN_IN}") from error
    except api_errors.Forbidden as error:
        raise AccessError(
            f"{what}: access is denied ({_cause(error)}). On that bucket, the account needs "
            "roles/storage.objectViewer to read data, and roles/storage.objectUser to write output."
        ) from error
    except api_errors.NotFound:
        bucket = f"gs://{url.split('/')[2]}"
        advice = f"Check its name, or create it with `gcloud storage buckets create {bucket}`."
        raise InputError(f"The bucket {bucket} does not exist. {advice}") from None
    except api_errors.BadRequest as error:
        raise InputError(f"{what}: the request was refused ({_cause(error)}). Check the URL.") from error
    except (api_errors.GoogleAPIError, InvalidResponse, requests.RequestException) as error:
        raise ShardfitError(f"{what}: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    """Describe a failure in one short line."""
    if isinstance(error, api_errors.GoogleAPICallError):
        try:
            detail = error.response.json()["error"]["message"]
        except (AttributeError, KeyError, TypeError, ValueError, RuntimeError):
            detail = type(error).__name__
        text = f"HTTP {int(error.code or 0)}: {detail}"
    elif isinstance(error, requests.RequestException):
        root: BaseException = error
        while deeper := root.__cause__ or root.__context__:
            root = deeper
        text = f"{type(root).__name__}: {root}"
    else:
        text = str(error.args[0] if error.args else type(error).__name__)
    return " ".join(text.split())[:300].rstrip(".")
