"""`shardfit status` reads a release's jobs, pods, progress, last issue and last failure from the Kubernetes API."""

import json
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import urllib3
import yaml
from kubernetes import client, config

from trainer.errors import InputError, RetryableError, suggestion

_RELEASE = "app.kubernetes.io/instance"
_JOB_UID = "batch.kubernetes.io/controller-uid"
_INDEX = "batch.kubernetes.io/job-completion-index"
_QUEUE = "kueue.x-k8s.io/queue-name"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REQUEST_SECONDS = 15
_NEVER = datetime.min.replace(tzinfo=UTC)


def status(release: str | None, namespace: str | None, context: str | None) -> str:
    """Return a report on one release, or on all in the namespace. The kubeconfig supplies what is not given."""
    settings, usual_namespace = _settings(context)
    namespace = namespace or usual_namespace
    try:
        with client.ApiClient(settings) as api:
            text = "\n".join(_Namespace(api, namespace).report(release))
    except client.ApiException as error:
        if error.status in (401, 403):
            raise InputError(
                f"{settings.host} answered {error.status} {error.reason}. Log in as someone who may list "
                f"jobs, cronjobs, pods and events in the namespace {namespace}."
            ) from None
        raise RetryableError(f"{settings.host} answered {error.status} {error.reason}; try again.") from None
    except urllib3.exceptions.HTTPError as error:
        raise RetryableError(f"Cannot reach the cluster at {settings.host}: {error}") from None
    # Messages can quote the data, which must not steer the terminal.
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def _settings(context: str | None) -> tuple[Any, str]:
    """Return the client's configuration for the cluster, and the namespace that kubectl would use."""
    settings = client.Configuration()
    settings.retries = False
    path = os.environ.get("KUBECONFIG")
    try:
        if os.environ.get("KUBERNETES_SERVICE_HOST") and not (path or context) and _OWN_NAMESPACE.exists():
            config.load_incluster_config(client_configuration=settings)
            return settings, _OWN_NAMESPACE.read_text().strip()
        config.load_kube_config(path, context, client_configuration=settings, persist_config=False)
        merged = config.kube_config.KubeConfigMerger(path or config.KUBE_CONFIG_DEFAULT_LOCATION)
        loader = config.kube_config.KubeConfigLoader(merged.config, active_context=context)
    except (config.ConfigException, yaml.YAMLError, OSError) as error:
        raise InputError(
            f"Cannot tell which cluster to ask ({error}). Set KUBECONFIG, or give a --context that "
            "`kubectl config get-contexts` lists."
        ) from None
    return settings, loader.current_context["context"].get("namespace") or "default"


class _Namespace:
    """A _Namespace holds the CronJobs, Jobs and pods of shardfit in one namespace, as they are now."""

    def __init__(self, api: Any, name: str) -> None:
        self.name = name
        self.core, batch = client.CoreV1Api(api), client.BatchV1Api(api)
        ours = "app.kubernetes.io/name=shardfit"
        self.cronjobs = self._list(batch.list_namespaced_cron_job, label_selector=ours)
        self.jobs = self._list(batch.list_namespaced_job, label_selector=ours)
        self.pods = self._list(self.core.list_namespaced_pod, label_selector=ours)

    def _list(self, call: Any, **selector: str) -> list[Any]:
        """Return the objects that an API call lists, oldest first."""
        items = call(self.name, _request_timeout=_REQUEST_SECONDS, **selector).items
        return sorted(items, key=lambda item: item.metadata.creation_timestamp)

    def _events(self, about: Any) -> list[Any]:
        selector = f"involvedObject.uid={about.metadata.uid}"
        return sorted(self._list(self.core.list_namespaced_event, field_selector=selector), key=_event_time)

    def report(self, release: str | None) -> Iterator[str]:
        known = sorted({_release(item) for item in self.cronjobs + self.jobs})
        if release is not None and release not in known:
            raise InputError(
                f"The namespace {self.name} has no Job or CronJob of a release {release!r}."
                + (suggestion(release, known) or f" It has: {', '.join(known) or 'none'}; try --namespace.")
            )
        if not known:
            yield f"The namespace {self.name} has no shardfit release; try --namespace."
        for name in known if release is None else [release]:
            yield f"Release {name} in {self.name}"
            yield from (f"  {_schedule(cronjob)}" for cronjob in self.cronjobs if _release(cronjob) == name)
            if issue := _last_issue([pod for pod in self.pods if _release(pod) == name]):
                yield f"  Last issue, {issue}"
            for job in reversed(self.jobs):
                if _release(job) == name:
                    yield f"  Job {job.metadata.name}: {_job_state(job)}"
                    yield from ("    " + line.replace("\n", "\n      ") for line in self._details(job))

    def _details(self, job: Any) -> Iterator[str]:
        pods = [pod for pod in self.pods if pod.metadata.labels.get(_JOB_UID) == job.metadata.uid]
        events = self._events(job)
        ours = [event for event in events if event.reporting_component == "shardfit"]
        workers = {int(pod.metadata.annotations[_INDEX]): pod for pod in pods}  # The newest of each.
        for index, pod in sorted(workers.items()):
            yield f"Worker {index}, pod {pod.metadata.name}: {self._pod_state(pod)}"
        refusals = [event.message for event in events if event.reason == "FailedCreate"]
        if refusals and len(workers) < job.spec.parallelism and not _ending(job):
            yield f"Cannot create pods: {refusals[-1]}"
        steps = [event for event in ours if event.reason != "Failed"]
        if steps:
            yield f"Progress, {_ago(_event_time(steps[-1]))}: {steps[-1].message}"
        elif 0 in workers and (message := self._last_logged(workers[0])):  # Events expire after an hour.
            yield f"Last logged: {message}"
        for title, failure in zip(("Last failure", "Before that"), _failures(pods, ours), strict=False):
            yield f"{title}, {failure}"

    def _pod_state(self, pod: Any) -> str:
        if ended := _terminated(pod):
            return f"{pod.status.phase}, exit {ended.exit_code}"
        if pod.status.phase != "Pending":
            return "Terminating" if pod.metadata.deletion_timestamp else str(pod.status.phase)
        causes = [each for each in pod.status.conditions or () if (each.type, each.status) == ("PodScheduled", "False")]
        causes += [each.state.waiting for each in pod.status.container_statuses or () if each.state.waiting]
        if not any(cause.message for cause in causes):  # Only an Event tells of a volume that will not mount.
            causes += [event for event in self._events(pod) if event.type == "Warning"]
        return ": ".join(filter(None, ["Pending", *((causes[-1].reason, causes[-1].message) if causes else ())]))

    def _last_logged(self, pod: Any) -> str | None:
        try:
            response = self.core.read_namespaced_pod_log(
                pod.metadata.name,
                self.name,
                container="worker",
                tail_lines=200,
                _preload_content=False,
                _request_timeout=_REQUEST_SECONDS,
            )
        except client.ApiException:  # It has not started, its node is gone, or logs may not be read.
            return None
        for line in reversed(response.data.splitlines()):
            try:
                entry = json.loads(line)
                if entry["severity"] == "INFO":
                    return str(entry["message"])
            except (ValueError, TypeError, KeyError):
                continue
        return None


def _release(item: Any) -> str:
    return str(item.metadata.labels.get(_RELEASE, item.metadata.name))


def _schedule(cronjob: Any) -> str:
    spec, last = cronjob.spec, cronjob.status and cronjob.status.last_schedule_time
    state = "suspended" if spec.suspend else f"last due {_ago(last)}" if last else "not yet due"
    return f"CronJob {cronjob.metadata.name}: {spec.schedule} ({spec.time_zone or 'cluster time'}), {state}"


def _ending(job: Any) -> Any:
    """Return the condition that decided how the Job ends, or None if it is still open."""
    kinds = ("Complete", "Failed", "FailureTarget")
    return next((c for c in job.status.conditions or () if c.type in kinds and c.status == "True"), None)


def _job_state(job: Any) -> str:
    if not (ending := _ending(job)):
        created = f"created {_ago(job.metadata.creation_timestamp)}"
        if job.spec.suspend and (queue := job.metadata.labels.get(_QUEUE)):
            return f"Waiting in the queue {queue}, {created}; `kubectl describe workloads` says why"
        return f"Suspended, or waiting in a queue, {created}" if job.spec.suspend else f"Active, {created}"
    when = _ago(ending.last_transition_time)
    return f"Complete {when}" if ending.type == "Complete" else f"Failed {when}: {ending.message}"


def _terminated(pod: Any) -> Any:
    """Return the final state of the pod's worker container, or None if it has not ended."""
    states = (each.state for each in pod.status.container_statuses or () if each.name == "worker")
    return next((state.terminated for state in states), None)


def _last_issue(pods: list[Any]) -> str | None:
    """Return when the newest forecast was issued, and the message that its chief left, which outlives the Events."""
    ends = filter(None, map(_terminated, pods))
    issues = [(end.finished_at or _NEVER, end.message) for end in ends if (end.message or "").startswith("Issued ")]
    return f"{_ago(max(issues)[0])}: {max(issues)[1].strip()}" if issues else None


def _failures(pods: list[Any], events: list[Any]) -> list[str]:
    """Describe the newest failure, and then the newest eviction before it, which may be why the run was given up.

    A failure with a cause comes before one that only tells of a lost peer.
    """
    failures, evictions = [], []
    for pod in pods:
        ended = _terminated(pod)
        when = (ended and ended.finished_at) or pod.metadata.creation_timestamp
        if pod.status.phase == "Failed" and pod.status.message:  # The kubelet's own reason.
            evictions.append((True, when, f"pod {pod.metadata.name}, {pod.status.reason}: {pod.status.message}"))
        elif ended and ended.exit_code:
            why = "out of memory" if ended.reason == "OOMKilled" else (ended.message or ended.reason or "")
            text = f"pod {pod.metadata.name}, exit {ended.exit_code}: {why.strip()}"
            failures.append((ended.exit_code != RetryableError.exit_status, when, text))
    failures += [(False, _event_time(e), f"reported: {e.message}") for e in events if e.reason == "Failed"]
    newest = sorted(failures + sorted(evictions)[-1:], reverse=True)
    shown = newest[:1] + [each for each in newest[1:] if each in evictions]
    return [f"{_ago(when)}, {text}" for _, when, text in shown]


def _event_time(event: Any) -> datetime:
    when: datetime = event.event_time or event.last_timestamp or _NEVER
    return when


def _ago(when: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - when).total_seconds()))
    units = (("days", 86_400), ("h", 3600), ("min", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))
    return f"{seconds // size} {unit} ago"
