"""This module shares the work of predicting among the workers, and brings their results to the chief."""

import secrets
from collections.abc import Callable, Iterator

from trainer import storage
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.data.cache import Cache
from trainer.data.frame import Frame

_BLOCKS_EACH = 8  # with fewer, whole blocks would make uneven shares


Choice = Callable[[Frame], Array]


def share(blocks: list[int], choose: Choice, team: Team, chief_sees_all: bool = False) -> tuple[list[int], Choice]:
    """Return the blocks that this worker reads, and a function that picks its origins. Call it on them in order.

    With `chief_sees_all`, the chief shows `choose` every block, so that its `Chooser` knows all that is left out.
    """
    if len(blocks) < _BLOCKS_EACH * team.size:
        return blocks, lambda frame: choose(frame)[team.rank :: team.size]
    if not (team.is_chief and chief_sees_all):
        return blocks[team.rank :: team.size], choose
    places = iter(range(len(blocks)))
    return blocks, lambda frame: choose(frame)[: 0 if next(places) % team.size else None]


def handed_over(cache: Cache, team: Team, ending: str, store: Callable[[str], None]) -> Iterator[str]:
    """Let each worker but the chief store a file in the cache. Yield their addresses to the chief, and delete them."""
    if team.size == 1:
        return
    folder = storage.join(cache.root, "predictions", team.from_chief(lambda: secrets.token_hex(8)))
    urls = [storage.join(folder, f"{rank}.{ending}") for rank in range(1, team.size)]
    if not team.is_chief:
        store(urls[team.rank - 1])
    team.gather(None)
    if team.is_chief:
        yield from urls
        cache.files.delete(urls)
