"""Column names are made safe here for use as names in TensorFlow and Keras."""

import re
from collections.abc import Iterable


def safe_names(names: Iterable[str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """Map each name to an ASCII identifier that is unique, ignoring case, and not `reserved`.

    A name that is such an identifier already is kept.
    """
    names, taken = list(dict.fromkeys(names)), {name.lower() for name in reserved}
    plain = {name: re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") for name in names}
    safe = {}
    for name in sorted(names, key=lambda name: plain[name] != name):
        base = candidate = plain[name] if plain[name][:1].isalpha() else f"column_{plain[name]}".rstrip("_")
        count = 1
        while candidate.lower() in taken:
            count += 1
            candidate = f"{base}_{count}"
        taken.add(candidate.lower())
        safe[name] = candidate
    return {name: safe[name] for name in names}
