"""The workers of a run form a team here, each with one connection to the chief.

They meet on the chief's TF_CONFIG port before TensorFlow takes it, and keep those connections: to share
results, to pass on a failure as what it was, and to notice a peer that has died or frozen, in any phase.
"""

import atexit
import contextlib
import os
import queue
import socket
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from trainer import codec
from trainer.cluster.spec import ClusterSpec
from trainer.cluster.team import Team
from trainer.config.sections import Distribution
from trainer.errors import InputError, RetryableError, ShardfitError, error_named
from trainer.monitoring import log

T = TypeVar("T")
R = TypeVar("R")
_GREETING_SECONDS = 5
_GREETING_BYTES = 4096
_SENT_BYTES = 1 << 16  # at once, so that the timeout ends a message that is stuck, and not one that is slow
_GRACE_SECONDS = 3  # for the main thread to notice a failure, before the process is ended for it


class _Link:
    """A _Link is one connection between the chief and another worker. It carries one JSON message on each line."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(_GREETING_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = connection
        self.lines = connection.makefile("rb")
        self.inbox: queue.Queue[Any] = queue.Queue()
        self._sending = threading.Lock()

    def send(self, *message: object) -> None:
        self.send_encoded(codec.dumps(message))

    def send_encoded(self, message: bytes) -> None:
        line = memoryview(message + b"\n")
        # The thread that reads this link notices and reports a break.
        with self._sending, contextlib.suppress(OSError):
            for first in range(0, len(line), _SENT_BYTES):
                self.connection.sendall(line[first : first + _SENT_BYTES])

    def greeting(self) -> Any:
        try:
            return codec.loads(self.lines.readline(_GREETING_BYTES))
        except (OSError, ValueError):
            return None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)


class LinkedTeam(Team):
    """A LinkedTeam is a `Team` of several processes, which exchange values, heartbeats and errors through the chief."""

    def __init__(self, spec: ClusterSpec, settings: Distribution, on_stuck: Callable[[ShardfitError], None]):
        super().__init__()
        self.rank, self.size = spec.rank, spec.size
        self._spec, self._settings, self._on_stuck = spec, settings, on_stuck
        self._links: dict[int, _Link] = {}
        self._failure: ShardfitError | None = None
        self._failed = threading.Event()
        self._closed = threading.Event()
        self.idle = threading.Event()  # between two runs of one process, or after the last
        self._runs = 0  # how often `run` has been called, which all workers count alike
        self._asked = Counter[int]()  # on the chief: how often a task has been asked for, in each of those calls
        self._abandoned: set[int] = set()  # on the chief: the calls in which a task has failed
        self._phases: dict[int, log.Phase] = {}  # that of the latest call
        self._dealing = threading.Lock()

    def reduce(self, value: T, combine: Callable[[list[T]], R]) -> R:
        """Send `value` to the chief, which combines all workers' values, and return the result on every worker."""
        self.check()
        result: R
        if not self.is_chief:
            self._links[0].send("value", [_call_site(), value])
            result = self._receive(0)
            return result
        values, ours = [value], _call_site()
        for rank in range(1, self.size):
            theirs, value = self._receive(rank)
            if theirs != ours:
                raise ShardfitError(
                    f"The workers are out of step: the chief is at {ours}, and worker {rank} at {theirs}. "
                    "Give all of them the same release, command and job."
                )
            values.append(value)
        message = codec.dumps(["value", combine(values)])
        for link in self._links.values():
            link.send_encoded(message)
        result = codec.loads(message)[1]  # as the others see it
        return result

    def _dealt(self, phase: log.Phase, has_failed: Callable[[], bool]) -> Iterator[int]:
        self._runs += 1
        self._phases = {self._runs: phase}
        while True:
            if self.is_chief:
                place = self._deal(self._runs, has_failed())
            else:
                self._links[0].send("next", self._runs, has_failed())
                place = self._receive(0)
                self._count(self._runs, place or 0)
            if place is None or place >= (phase.total or 0):
                return
            yield place

    def _deal(self, run: int, has_failed: bool) -> int | None:
        """On the chief, return the place of the next task in a call of `run`, or None once a task has failed."""
        with self._dealing:
            place = self._asked[run]
            self._asked[run] += 1
            if has_failed:
                self._abandoned.add(run)
            self._count(run, place)
            return None if run in self._abandoned else place

    def _count(self, run: int, place: int) -> None:
        """Show how many tasks are done: each request but a worker's first follows one."""
        if phase := self._phases.get(run):
            phase.done = max(phase.done, place + 1 - self.size)

    def check(self, wait: float = 0) -> None:
        """Raise the team's failure, if there is one now or within `wait` seconds."""
        if self._failed.wait(wait) and self._failure:
            raise self._failure

    def meet(self, run_id: str | None) -> None:
        """Connect the workers to the chief, and wait for all of them, at most `distribution.start_timeout` seconds."""
        deadline = time.monotonic() + self._settings.start_timeout
        hello = {"shardfit": 1, "run_id": run_id, "workers": self.size}
        if self.is_chief:
            self._admit(hello, deadline)
        else:
            self._call(hello, deadline)
        self.gather(None)

    def leave(self, error: BaseException | None) -> None:
        """Tell the others that this worker is done, or why it has failed."""
        self._closed.set()
        self.idle.set()
        if isinstance(error, ShardfitError):
            self._fail(error)
        elif error:
            self._fail(ShardfitError(f"Worker {self.rank} failed: {error!r}"))
        for link in self._links.values():
            link.send("bye")
            link.close()

    def _admit(self, hello: dict[str, Any], deadline: float) -> None:
        """On the chief, accept a connection from each other worker that has the same run id and team size."""
        host, port = self._spec.addresses[0]
        local = host in ("localhost", "127.0.0.1")
        both = not local and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        try:
            server = socket.create_server(("127.0.0.1" if local else "", port), family=family, dualstack_ipv6=both)
        except OSError as error:
            raise RetryableError(f"The chief cannot listen on port {port} of TF_CONFIG: {error}.") from None
        with server:
            server.settimeout(0.2)
            while absent := sorted(set(range(1, self.size)) - set(self._links)):
                self.check()
                if time.monotonic() > deadline:
                    raise self._never_came(absent)
                with contextlib.suppress(OSError):
                    link = _Link(server.accept()[0])
                    match link.greeting():
                        case [theirs, rank] if theirs == hello and rank in absent:
                            link.send("welcome")
                            self._keep(rank, link)
                        case [{"shardfit": _} as theirs, _] if theirs != hello:
                            link.send("refused", hello)

    def _call(self, hello: dict[str, Any], deadline: float) -> None:
        """On any other worker, try to connect to the chief until it answers or the deadline passes."""
        while time.monotonic() < deadline:
            # The chief may not be up, not be in DNS yet, or still be an earlier attempt.
            with contextlib.suppress(OSError):
                link = _Link(socket.create_connection(self._spec.addresses[0], _GREETING_SECONDS))
                link.send(hello, self.rank)
                match link.greeting():
                    case ["welcome"]:
                        self._keep(0, link)
                        return
                    case ["refused", theirs]:
                        raise InputError(
                            f"The chief runs {theirs}, and this worker {hello}. "
                            "Give every worker the same --run-id and the same cluster in TF_CONFIG."
                        )
            time.sleep(0.2)
        raise self._never_came([0])

    def _never_came(self, ranks: list[int]) -> RetryableError:
        names = ", ".join("{} ({}:{})".format(rank, *self._spec.addresses[rank]) for rank in ranks)
        return RetryableError(
            f"Worker {names} did not start within {self._settings.start_timeout:g} s. "
            "Check that it runs and can be reached, or raise distribution.start_timeout."
        )

    def _keep(self, rank: int, link: _Link) -> None:
        """Keep a link, and start its threads for listening and for heartbeats."""
        link.connection.settimeout(self._settings.peer_timeout)
        self._links[rank] = link
        threading.Thread(target=self._listen, args=(rank, link), daemon=True).start()
        threading.Thread(target=self._beat, args=(link,), daemon=True).start()

    def _beat(self, link: _Link) -> None:
        while not self._closed.wait(min(1, self._settings.peer_timeout / 5)):
            link.send("alive")

    def _listen(self, rank: int, link: _Link) -> None:
        how = "its connection closed"
        try:
            for line in link.lines:
                match codec.loads(line):
                    case ["value", value]:
                        link.inbox.put(value)
                    case ["next", run, has_failed]:
                        link.send("value", self._deal(run, has_failed))
                    case ["failed", name, message]:
                        self._fail(error_named(name, message))
                    case ["bye"]:
                        link.inbox.put(RetryableError(f"Worker {rank} left early. Run again to resume."))
                        return
        except TimeoutError:
            how = f"silent for {self._settings.peer_timeout:g} s (distribution.peer_timeout)"
        except (OSError, ValueError):
            pass
        self._fail(RetryableError(f"Lost worker {rank}: {how}. Run again with the same run id to resume."))

    def _fail(self, error: ShardfitError) -> None:
        """Record the team's first failure, and pass it on over every link."""
        if self._failure:
            return
        self._failure = error
        self._failed.set()
        threading.Thread(target=self._end_if_stuck, args=(error,), daemon=True).start()
        for link in list(self._links.values()):
            link.send("failed", type(error).__name__, str(error))

    def _end_if_stuck(self, error: ShardfitError) -> None:
        if not self.idle.wait(_GRACE_SECONDS):
            self._on_stuck(error)

    def _receive(self, rank: int) -> Any:
        while True:
            try:
                value = self._links[rank].inbox.get(timeout=0.1)
            except queue.Empty:
                self.check()
                continue
            if isinstance(value, ShardfitError):
                self.check()
                raise value
            return value


def _call_site() -> str:
    """Return the file and the line from which the team was called, by which workers tell that they are in step."""
    for frame, line in traceback.walk_stack(None):
        folder, name = os.path.split(frame.f_code.co_filename)
        if folder != os.path.dirname(__file__):
            return f"{name}:{line}"
    return ""


_kept: dict[ClusterSpec, LinkedTeam] = {}  # for the process's next run: TensorFlow never gives the chief's port back


@contextlib.contextmanager
def joined(
    spec: ClusterSpec, run_id: str | None, settings: Distribution, on_stuck: Callable[[ShardfitError], None]
) -> Iterator[Team]:
    """Yield this run's team, once all its workers have met.

    `on_stuck` is called if the main thread does not notice a failure in time, as when it waits in TensorFlow for a lost
    peer. It must end the process.
    """
    log.bind(worker=spec.rank)
    if spec.size == 1:
        yield Team()
        return
    met = spec in _kept
    team = _kept.pop(spec) if met else LinkedTeam(spec, settings, on_stuck)
    team.idle.clear()
    try:
        if not met:
            team.meet(run_id)
        yield team
        team.gather(None)  # Kubernetes never restarts a worker that has exited 0, so none may leave early.
    except BaseException as error:
        team.leave(error)
        raise
    team.idle.set()
    _kept[spec] = team


@atexit.register
def leave() -> None:
    """Say goodbye to the other workers before the process ends, so that they do not take it for lost."""
    while _kept:
        _kept.popitem()[1].leave(None)
