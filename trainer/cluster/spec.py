"""The workers' addresses and this worker's rank are read from TF_CONFIG here."""

import json
import os
from dataclasses import dataclass

from trainer.errors import InputError

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class ClusterSpec:
    """A ClusterSpec says where all workers are, and which of them this process is. Rank 0 is the chief."""

    addresses: tuple[tuple[str, int], ...] = ()  # the chief's first; none for a lone worker
    rank: int = 0

    @property
    def size(self) -> int:
        """The number of workers, which is 1 without a cluster."""
        return len(self.addresses) or 1

    @classmethod
    def from_environment(cls) -> "ClusterSpec":
        """Return the cluster in TF_CONFIG, or a lone worker if that is unset."""
        try:
            config = json.loads(os.environ.get("TF_CONFIG", "").strip() or "{}")
            cluster = config.get("cluster")
            if not cluster:
                return cls()
            if others := {role for role in cluster if cluster[role]} - {"chief", "worker"}:
                raise ValueError(f"only chief and worker take part, not {', '.join(sorted(others))}")
            tasks = [(role, index) for role in ("chief", "worker") for index in range(len(cluster.get(role, ())))]
            task = (config["task"]["type"], int(config["task"]["index"]))
            if task not in tasks:
                raise ValueError(f"{task[0]} {task[1]} is not in the cluster")
            addresses = [cluster[role][index].rsplit(":", 1) for role, index in tasks]
            return cls(tuple((host.strip("[]"), int(port)) for host, port in addresses), tasks.index(task))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"TF_CONFIG is not valid ({error!r}). It looks like {_EXAMPLE}.") from None
