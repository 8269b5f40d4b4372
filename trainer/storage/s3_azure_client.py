"""This module connects to S3 and Azure, retries transient failures, and turns the others into messages."""

import functools
import os
import re
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import botocore.exceptions as aws_errors
from botocore.parsers import ResponseParserError
from obstore import exceptions
from obstore.store import AzureStore, S3Store

from trainer.errors import AccessError, InputError
from trainer.storage.local import explained
from trainer.storage.retries import is_passing, request_timeout, retry

T = TypeVar("T")
Client = S3Store | AzureStore
_Settings = tuple[tuple[str, str], ...]

_connecting = threading.Lock()
_regions: dict[str, str] = {}  # The region of each S3 bucket that is not in the configured one.
# For each of obstore's settings: its field in a connection string, then the variables that may hold it.
_AZURE_KEYS = {
    "account_name": ("accountname", "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"),
    "account_key": ("accountkey", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"),
    "sas_key": ("sharedaccesssignature", "AZURE_STORAGE_SAS_TOKEN"),
    "endpoint": ("blobendpoint", "AZURE_STORAGE_ENDPOINT", "AZURE_STORAGE_SERVICE_ENDPOINT"),
    "use_emulator": ("usedevelopmentstorage", "AZURE_STORAGE_USE_EMULATOR"),
}


class _NoCredentialsError(Exception):
    """No usable credentials were found, for the reason in the message."""


@functools.lru_cache(maxsize=4)
def _aws_session(variables: _Settings, process: int) -> Any:
    """Return a botocore session to find credentials with, since obstore reads neither profiles nor single sign-on."""
    import botocore.session

    session = botocore.session.Session()
    if region := dict(variables).get("AWS_REGION", "").strip():  # botocore ignores it, and would ask the global STS.
        session.set_config_variable("region", region)
    return session


def _s3_endpoint(session: Any, given: dict[str, str]) -> str | None:
    """Return the endpoint that the variables or the profile name, in the order in which AWS's tools look."""
    profile = session.get_scoped_config()
    service = session.full_config.get("services", {}).get(profile.get("services"), {}).get("s3", {})
    named = [given.get("AWS_ENDPOINT_URL_S3"), given.get("AWS_ENDPOINT_URL")]
    return next(filter(None, [*named, service.get("endpoint_url"), profile.get("endpoint_url")]), None)


def _learn_region(bucket: str) -> bool:
    """Ask S3 for a bucket's region, remember it, and say whether S3 named one. obstore hides that header."""
    from botocore import UNSIGNED, config

    with _connecting:
        variables = _variables("s3")
        session = _aws_session(variables, os.getpid())
        limits = {"connect_timeout": request_timeout(), "read_timeout": request_timeout()}
        client = session.create_client(
            "s3",
            endpoint_url=_s3_endpoint(session, dict(variables)),
            config=config.Config(signature_version=UNSIGNED, retries={"max_attempts": 0}, **limits),
        )
    try:
        answer = client.head_bucket(Bucket=bucket)
    except aws_errors.ClientError as error:  # A refusal names the region too.
        answer = error.response
    if region := answer["ResponseMetadata"].get("HTTPHeaders", {}).get("x-amz-bucket-region"):
        _regions[bucket] = region
    return bool(region)


def _s3_settings(variables: _Settings) -> dict[str, str | None]:
    session, given = _aws_session(variables, os.getpid()), dict(variables)
    settings = {
        "region": session.get_config_variable("region"),
        "endpoint": _s3_endpoint(session, given),
        "ca_bundle": session.get_config_variable("ca_bundle"),
        "disable_bulk_delete": "true",  # Not every S3-compatible store has it.
    }
    if given.get("AWS_SKIP_SIGNATURE", "").lower() in ("true", "1"):
        return settings
    if not (credentials := session.get_credentials()):
        raise _NoCredentialsError("none were found")
    keys = credentials.get_frozen_credentials()  # Renews them when they are about to expire.
    return settings | {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "token": keys.token}


def _azure_settings(variables: _Settings) -> dict[str, str | None]:
    given = dict(variables)
    pairs = (pair.partition("=") for pair in given.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    given |= {name.strip().lower(): value for name, _, value in pairs}
    settings = {key: next(filter(None, map(given.get, names)), None) for key, names in _AZURE_KEYS.items()}
    if not (settings["account_name"] or settings["use_emulator"]):
        raise _NoCredentialsError("no storage account is named")
    if not settings["endpoint"] and (suffix := given.get("endpointsuffix")):
        settings["endpoint"] = f"https://{settings['account_name']}.blob.{suffix}"
    # The Azure CLI ranks below every credential in a variable, and above the machine's managed identity.
    return settings | {"use_azure_cli": given.get("AZURE_USE_AZURE_CLI") or (shutil.which("az") and "true")}


@dataclass(frozen=True)
class _Cloud:
    """A _Cloud holds what differs between AWS and Azure: the client, its settings, and the advice in errors."""

    name: str
    bucket: str  # This cloud's word for a bucket.
    client: type[Client]
    settings: Callable[[_Settings], dict[str, str | None]]
    sign_in: str
    rights: str


_CLOUDS = {
    "s3": _Cloud(
        "AWS",
        "bucket",
        S3Store,
        _s3_settings,
        "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
        "or on EKS give the pod's service account a role.",
        "s3:ListBucket and s3:GetObject to read data, "
        "and s3:PutObject, s3:DeleteObject and s3:AbortMultipartUpload to write output",
    ),
    "az": _Cloud(
        "Azure",
        "container",
        AzureStore,
        _azure_settings,
        "Set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME with AZURE_STORAGE_ACCOUNT_KEY, "
        "`az login` or AKS's workload identity.",
        "the right key, or Storage Blob Data Reader to read data and Storage Blob Data Contributor to write output",
    ),
}
_WRONG_KEY = re.compile(r"InvalidAccessKeyId|SignatureDoesNotMatch|Authentication|Token|token request|az.* login")
_WRONG_REGION = re.compile(r"incorrectly configured region|AuthorizationHeaderMalformed|IllegalLocationConstraint")
_PASSING_CODE = re.compile(r"<Code>(RequestTimeout|InvalidBlockList)<")  # The second: two uploads at once.
_BUSY_STS = re.compile(r"Throttl|RequestLimitExceeded|IDPCommunicationError|retrieve verification key")  # all are 400
_ABORTING = re.compile(r"performing DELETE \S*uploadId=")


def split(url: str) -> tuple[str, str, str]:
    """Return the scheme, the bucket and the object's name."""
    scheme, _, rest = url.partition("://")
    bucket, _, name = rest.partition("/")
    if not re.fullmatch(r"[a-zA-Z0-9]([\w.-]*[a-zA-Z0-9])?", bucket, re.ASCII):
        word = _CLOUDS[scheme].bucket
        raise InputError(f"{url} does not name a {word}. Write it as {scheme}://{word.upper()}/PATH.")
    return scheme, bucket, name


def _variables(scheme: str) -> _Settings:
    """Return the environment variables whose names begin with the cloud's name."""
    return tuple(item for item in os.environ.items() if item[0].startswith(_CLOUDS[scheme].name.upper()))


def _connect(scheme: str, bucket: str, timeout: float) -> Client:
    with _connecting:
        variables = _variables(scheme)
        found = _CLOUDS[scheme].settings(variables)
        if scheme == "s3" and bucket in _regions:
            found["region"] = _regions[bucket]
        # A Secret made from a file ends in a line break.
        settings = tuple((key, value.strip()) for key, value in found.items() if value)
        return _client(scheme, bucket, timeout, settings, variables, os.getpid())


@functools.lru_cache(maxsize=64)
def _client(
    scheme: str, bucket: str, timeout: float, settings: _Settings, variables: _Settings, process: int
) -> Client:
    """Return a cached obstore client.

    `variables` and `process` are only part of the cache key: obstore reads some variables itself, and a forked child
    must not share its parent's sockets.
    """
    config: Any = dict(settings)
    for key, value in settings:
        if key != "ca_bundle" and not re.fullmatch(r"[!-~]*", value):  # obstore would panic.
            raise _NoCredentialsError(f"the {key} holds a space or a character that is not ASCII")
    options: Any = {
        "allow_http": True,  # Only an endpoint that the user has named can use plain HTTP.
        "read_timeout": timedelta(seconds=timeout),
        "timeout": timedelta(days=1),  # A download may take as long as its bytes keep coming.
    }
    if bundle := config.pop("ca_bundle", None):
        with explained("read the certificates in", bundle):
            options["root_certificate"] = Path(bundle).read_bytes()
    if "endpoint" in config and not re.fullmatch(r"https?://[^\s/]+\S*", config["endpoint"]):
        raise InputError(f"The endpoint for {scheme}:// is {config['endpoint']!r}. Write it as https://HOST:PORT.")
    # These few retries save a listing's pages and an upload's parts; `retried` repeats whole operations.
    retries: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=timeout)}
    try:
        return _CLOUDS[scheme].client(bucket, config=config, client_options=options, retry_config=retries)
    except exceptions.BaseError as error:
        raise _NoCredentialsError(_cause(error)) from None


def status_of(error: Exception) -> int | None:
    """Return a failure's HTTP status, which obstore has only in its message."""
    found = re.search(r"status code: (\d{3})", str(error))
    return int(found[1]) if found else None


def _is_transient(error: Exception) -> bool:
    if isinstance(error, aws_errors.CredentialRetrievalError):
        return error.kwargs["provider"] in ("container-role", "iam-role")  # EKS's agent may start after the pod.
    if isinstance(error, aws_errors.ClientError):  # from STS or single sign-on
        return is_passing(error.response["ResponseMetadata"]["HTTPStatusCode"]) or bool(_BUSY_STS.search(str(error)))
    if isinstance(error, aws_errors.ConnectionError | aws_errors.HTTPClientError | ResponseParserError):
        return True
    if _ABORTING.search(str(error)):  # obstore reports a failed abort in place of the failure that led to it.
        return True
    if not isinstance(error, exceptions.GenericError | exceptions.AlreadyExistsError):  # The second is a 409.
        return False
    if status := status_of(error):
        return is_passing(status) or status == 409 or bool(_PASSING_CODE.search(str(error)))
    return bool(re.search(r"HTTP error|HttpError|response body", str(error)))


def retried(action: str, url: str, operation: Callable[[Client, str], T], upload_size: int = 0) -> T:
    """Run `operation(client, name)` with retries, and turn a lasting failure into a clear error.

    The operation must be safe to repeat, and must handle a missing object itself.
    """
    scheme, bucket, name = split(url)
    cloud, what, timeout = _CLOUDS[scheme], f"Cannot {action} {url}", request_timeout(upload_size)

    def attempt() -> T:
        try:
            return operation(_connect(scheme, bucket, timeout), name)
        except exceptions.BaseError as error:
            if not (scheme == "s3" and _WRONG_REGION.search(str(error)) and _learn_region(bucket)):
                raise
        return operation(_connect(scheme, bucket, timeout), name)

    try:
        return retry(what, attempt, _is_transient, _cause)
    except (_NoCredentialsError, aws_errors.BotoCoreError, aws_errors.ClientError) as error:
        raise AccessError(f"{what}: no usable {cloud.name} credentials ({_cause(error)}). {cloud.sign_in}") from None
    except (exceptions.BaseError, FileNotFoundError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        status, cause = status_of(error), _cause(error)
        # Each is raised from None, since obstore's own message may hold a signed URL.
        if status == 404:
            advice = f"Check its name, or create it in {cloud.name}."
            raise InputError(f"The {cloud.bucket} {scheme}://{bucket} does not exist. {advice}") from None
        if status == 401 or _WRONG_KEY.search(cause):
            raise AccessError(f"{what}: the credentials were refused ({cause}). {cloud.sign_in}") from None
        if status == 403:
            advice = f"On that {cloud.bucket}, the account needs {cloud.rights}."
            raise AccessError(f"{what}: access is denied ({cause}). {advice}") from None
        if _WRONG_REGION.search(cause):
            raise InputError(f"{what}: the bucket is in another region ({cause}). Set AWS_REGION.") from None
        raise InputError(f"{what}: the request was refused ({cause}). Check the URL and the endpoint.") from None


def _cause(error: Exception) -> str:
    """Return a failure in one short line, without the query of any URL: it may hold a secret."""
    text, _, debug = str(error).partition("\n\nDebug source")
    if status := status_of(error):
        details = ["token request"] if "token request" in text else []
        details += re.findall(r'(?:<(?:Code|Message)>|"error_description": ?")((?:[^<\n"\\]|\\")*)', text)
        if _ABORTING.search(text):
            details.append("an upload failed, and undoing it needs s3:AbortMultipartUpload")
        text = ": ".join([f"HTTP {status}", *details])
    elif reason := re.search(r'(?<=message: ")[^"]+|TimedOut', debug):
        text = re.sub(r"Error performing \w+ (\S+) in .*", rf"\1: {reason[0]}", text)
    return " ".join(re.sub(r"\?[^\s)]+", "", text).split())[:300].rstrip(".")
