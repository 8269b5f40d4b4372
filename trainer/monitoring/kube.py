"""A worker reports to Kubernetes here: it posts Events on its Job, and says why its container ended.

The chart turns both on through the environment. Anywhere else these functions do nothing.
"""

import contextlib
import functools
import os
import queue
import threading
from datetime import UTC, datetime
from typing import Any

from trainer.monitoring import log

_EVENT_BYTES = 1024  # The most that the API takes for an Event's text.
_TERMINATION_BYTES = 4096  # The kubelet keeps only the end of a longer message.
_REQUEST_SECONDS = 5
_BACKLOG = 100  # Events waiting on a slow API server; further ones are dropped.


class _Sender:
    """A _Sender posts Events in order from a thread of its own, so that training never waits for the API."""

    def __init__(self) -> None:
        self._events: queue.Queue[dict[str, Any]] = queue.Queue(_BACKLOG)
        self._warned = False
        threading.Thread(target=self._run, name="kube-events", daemon=True).start()

    def send(self, event: dict[str, Any]) -> None:
        with contextlib.suppress(queue.Full):
            self._events.put_nowait(event)

    def flush(self, timeout: float) -> None:
        with self._events.all_tasks_done:
            self._events.all_tasks_done.wait_for(lambda: not self._events.unfinished_tasks, timeout)

    def _run(self) -> None:
        api = None
        while True:
            event = self._events.get()
            try:
                api = api or _connect()
                api.create_namespaced_event(event["metadata"]["namespace"], event, _request_timeout=_REQUEST_SECONDS)
            except Exception as error:  # No run fails over an Event.
                if not self._warned:
                    self._warned = True
                    reason = getattr(error, "reason", None) or error
                    log.warning(f"Cannot post Kubernetes Events ({reason}); training goes on.")
            finally:
                self._events.task_done()


def _connect() -> Any:
    from kubernetes import client, config

    settings = client.Configuration()
    config.load_incluster_config(client_configuration=settings)
    return client.CoreV1Api(client.ApiClient(settings))


@functools.cache
def _sender() -> _Sender:
    return _Sender()


def _shorten(text: str, limit: int) -> str:
    """Return the start of `text`, in at most `limit` bytes of valid UTF-8."""
    data = text.encode(errors="replace")
    return data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "..."


def in_job() -> bool:
    """Say whether this process runs in a Job of the chart."""
    return "SHARDFIT_JOB_UID" in os.environ


def post_event(reason: str, message: str, warning: bool = False) -> None:
    """Queue an Event on this pod's Job, without ever raising or waiting."""
    names = ("SHARDFIT_NAMESPACE", "SHARDFIT_JOB_NAME", "SHARDFIT_JOB_UID")
    namespace, job, uid = (os.environ.get(name) for name in names)
    if not (namespace and job and uid):
        return
    now = datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
    event = {
        "metadata": {"generateName": f"{job}-", "namespace": namespace},
        "involvedObject": {"apiVersion": "batch/v1", "kind": "Job", "namespace": namespace, "name": job, "uid": uid},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": _shorten(message, _EVENT_BYTES),
        "eventTime": now,  # Unlike the older timestamps it has microseconds, which keeps the order.
        "firstTimestamp": now,
        "lastTimestamp": now,
        "action": "Train",
        "source": {"component": "shardfit"},
        "reportingComponent": "shardfit",
        "reportingInstance": os.environ.get("HOSTNAME") or job,
    }
    with contextlib.suppress(RuntimeError):  # No thread can be started.
        _sender().send(event)


def flush_events(timeout: float = 3) -> None:
    """Wait at most `timeout` seconds for the queued Events to be posted. Call it before exiting."""
    if _sender.cache_info().currsize:
        _sender().flush(timeout)


def write_termination_message(message: str) -> None:
    """Leave `message` in the pod's status, where it outlives the logs. A failure to write it is ignored."""
    path = os.environ.get("SHARDFIT_TERMINATION_LOG")
    if path:
        with contextlib.suppress(OSError), open(path, "w", encoding="utf-8") as file:
            file.write(_shorten(message, _TERMINATION_BYTES))
