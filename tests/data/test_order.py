"""The batch at a step depends only on the data, the job and the step."""

import random

import numpy as np
import pytest

from trainer.data import hashing
from trainer.data.order import Order


def epoch_of(order, epoch=0, slots=None):
    blocks, numbers = order.locate(epoch, range(order.steps), slots or range(order.batch))
    return np.where(blocks < 0, -1, np.append(0, np.cumsum(order.counts))[blocks] + numbers)


@pytest.mark.parametrize("seed", range(40))
def test_each_example_once_and_the_same_batches_on_any_number_of_workers(seed):
    draw = random.Random(seed)
    counts = np.array([draw.choice([0, 1, 5, 300]) for _ in range(draw.randint(1, 90))] + [1])
    order = Order(counts, draw.choice([1, 3, 64, 100, 5000]), draw.choice([None, seed]))
    whole = epoch_of(order)
    assert sorted(whole[whole >= 0]) == list(range(counts.sum()))
    for workers in (2, 3, 7):
        width = -(-order.batch // workers)
        shares = np.hstack([epoch_of(order, 0, range(w * width, (w + 1) * width)) for w in range(workers)])
        assert (shares[:, : order.batch] == whole).all()
        assert (shares[:, order.batch :] == -1).all()
    step = draw.randrange(order.steps)
    resumed = Order(counts, order.batch, order.seed).locate(0, range(step, order.steps), range(order.batch))
    assert (resumed[1] == order.locate(0, range(order.steps), range(order.batch))[1][step:]).all()


def test_each_epoch_and_seed_shuffles_anew_and_a_batch_mixes_many_blocks():
    order = Order(np.full(400, 100), 256, seed=0)
    others = [epoch_of(order, 1), epoch_of(Order(order.counts, 256, seed=1))]
    assert all((other == epoch_of(order)).mean() < 0.01 for other in others)
    assert min(len(set(batch // 100)) for batch in epoch_of(order)[:-1]) >= 64


@pytest.mark.parametrize("workers", [2, 8])
def test_a_worker_needs_little_more_than_its_share_of_the_blocks(workers):
    order, width = Order(np.full(1000, 100), 256, seed=0), 256 // workers
    for worker in range(workers):
        mine = epoch_of(order, 0, range(worker * width, (worker + 1) * width))
        assert len(set(mine[mine >= 0] // 100)) < 1000 / workers + 10


def test_the_hash_is_splitmix64():
    """Stored splits and checkpoints rest on it. These are the generator's first outputs from the seed 0."""
    states = np.array([0, 0x9E3779B97F4A7C15], np.uint64)
    assert hashing.mix(states).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
