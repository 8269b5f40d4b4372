"""A real team within one process, with each worker in a thread."""

from concurrent.futures import ThreadPoolExecutor

from trainer.cluster.launcher import free_ports
from trainer.cluster.network import joined
from trainer.cluster.spec import ClusterSpec
from trainer.config.sections import Distribution


def on_workers(count, work):
    """Returns what `work(team)` gives on each worker, or the error that it raises there."""
    addresses = tuple(("localhost", port) for port in free_ports(count))

    def worker(rank):
        try:
            with joined(ClusterSpec(addresses, rank), None, Distribution(), print) as team:
                return work(team)
        except Exception as error:
            return error

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(worker, range(count)))
