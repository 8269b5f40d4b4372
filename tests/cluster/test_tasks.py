"""The task runner, on real connections: each task once, in any number of workers, with results in order."""

import collections
import threading
from functools import partial

import numpy as np
import pytest

from tests.support.teams import on_workers
from trainer.cluster import network
from trainer.cluster.tasks import Task
from trainer.cluster.team import Team
from trainer.errors import InputError, RetryableError, ShardfitError
from trainer.monitoring import log
from trainer.monitoring.metrics import Metrics


class Kept(dict):
    load, save = dict.get, dict.__setitem__

    def __init__(self):
        self.marked = []

    def mark_used(self, names):
        self.marked.append(names)

    def __bool__(self):
        return True


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("workers", [1, 2, 3])
def test_each_task_is_done_once_and_all_workers_get_the_results_in_order(workers, threads):
    done = []

    def square(number):
        done.append(number)
        return number * number

    def work(team):
        return [list(team.run("", [Task(partial(square, n)) for n in range(count)], threads)) for count in (40, 0, 1)]

    assert on_workers(workers, work) == [[[n * n for n in range(40)], [], [0]]] * workers
    assert sorted(done) == [0, *range(40)]


def test_a_stored_task_is_not_done_again_on_any_number_of_workers():
    store, done = Kept(), []

    def square(number):
        if number == 7 and 7 not in done:
            done.append(7)
            raise RetryableError("lost")
        done.append(number)
        return number * number

    def work(team):
        return list(team.run("", [Task(partial(square, n), store, str(n)) for n in range(20)]))

    assert all(isinstance(each, RetryableError) for each in on_workers(2, work))
    assert 6 <= len(store) < 20
    for workers in (3, 1):
        assert on_workers(workers, work) == [[n * n for n in range(20)]] * workers
    assert sorted(done) == sorted([7, *range(20)])
    assert store.marked == [[str(n) for n in range(20)]] * 3  # once in each run, stored or not


def test_a_slow_worker_takes_fewer_tasks():
    taken, others_done, started = collections.Counter(), threading.Event(), threading.Barrier(3)

    def take(rank):
        taken[rank] += 1
        if taken[rank] == 1:
            started.wait(60)
        if taken.total() == 30:
            others_done.set()
        return rank != 0 or others_done.wait(60)

    on_workers(3, lambda team: team.run("", [Task(partial(take, team.rank)) for _ in range(30)]))
    assert (taken[0], taken[1] + taken[2]) == (1, 29)


def test_a_large_result_goes_through_the_store_and_not_over_a_connection(monkeypatch):
    store, sizes, send = Kept(), [], network._Link.send_encoded
    monkeypatch.setattr(network._Link, "send_encoded", lambda link, line: (sizes.append(len(line)), send(link, line)))

    def work(team):
        tasks = [Task(partial(np.full, 100_000, n), store, str(n)) for n in range(6)]
        return [int(each.sum()) for each in team.run("", tasks)]

    assert on_workers(2, work) == [[n * 100_000 for n in range(6)]] * 2
    assert max(sizes) < 500


def test_all_workers_raise_the_first_bad_input_and_stay_in_step():
    def refuse(number):
        if number >= 5:
            raise InputError(f"bad {number}")

    def work(team):
        with pytest.raises(InputError) as raised:
            team.run("", [Task(partial(refuse, n)) for n in range(1000)])
        return str(raised.value), raised.value.on_all_workers, team.gather(team.rank)

    assert on_workers(3, work) == [("bad 5", True, [0, 1, 2])] * 3


@pytest.mark.parametrize("stray", [lambda team: team.gather(1), lambda team: team.run("", [Task(int)])])
def test_a_call_out_of_step_is_an_error_on_every_worker(stray):
    def work(team):
        if team.rank:
            stray(team)
        return team.gather(2)

    for error in on_workers(2, work):
        assert type(error) is ShardfitError
        assert "out of step: the chief is at test_tasks.py:" in str(error)


def test_workers_with_different_tasks_are_out_of_step():
    errors = on_workers(2, lambda team: team.run("Summing", [Task(int) for _ in range(2 + team.rank)]))
    assert [str(each) for each in errors] == [
        "The workers are out of step: they have different tasks for 'Summing'."
    ] * 2


def test_a_warning_within_a_task_is_logged_by_the_chief(caplog):
    started = threading.Barrier(2)

    def warn(rank):
        started.wait(60)
        if rank:
            log.warning("Look.")

    def work(team):
        team.run("", [Task(partial(warn, team.rank)) for _ in range(2)])
        return threading.get_ident()

    chief, _ = on_workers(2, work)
    assert [(each.message, each.thread) for each in caplog.records if each.levelname == "WARNING"] == [("Look.", chief)]


def test_the_metrics_show_the_outer_tasks_and_any_progress():
    registry, team = Metrics().registry, Team()

    def read():
        return [
            registry.get_sample_value(f"shardfit_{name}") for name in ("tasks_done", "tasks_left", "progress_total")
        ]

    def nested():
        return next(team.alone().run("", [Task(read)]))

    seen = list(team.run("", [Task(nested) for _ in range(3)]))
    assert [each[:2] for each in seen] == [[0, 3], [1, 2], [2, 1]]
    assert seen[0][2] < seen[1][2] < seen[2][2] < read()[2]
