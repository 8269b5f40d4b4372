"""Random series, ways to file them, and their examples found the slow and obvious way."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime, timedelta

VALUES = ("a", "b", "k", "y", "z")  # b is a category
CLOCKS = {  # how step number t is written, and the step's name
    "count": (lambda t: 3 * t - 20, "3"),
    "day": (lambda t: str(date(1969, 12, 1) + timedelta(t)), "1d"),
    "hour": (lambda t: str(datetime(2020, 2, 28) + timedelta(hours=t)), "1h"),
    "month": (lambda t: str(date(1999 + t // 12, t % 12 + 1, 1)), "1mo"),
}
STARTS_AT = 12  # the t of split.start, in the worlds that have one


@dataclass
class World:
    rows: dict  # (series, t): {column: value or None}
    areas: dict
    settings: dict
    clock: str
    cuts: tuple  # the first t of validation and of test


def random_world(seed, masked=False):
    draw = random.Random(seed)
    keys = draw.choice([["site"], ["site"], ["site", "depth"]])
    names = [(site, depth)[: len(keys)] for site in ("007", "7", "é x", "B") for depth in ("1", "2")]
    names = draw.sample(sorted(set(names)), draw.randint(1, 4))
    clock, end = draw.choice(sorted(CLOCKS)), draw.randint(40, 90)
    absent, missing, observed = draw.choice([0, 0.03, 0.15]), draw.choice([0, 0.02, 0.1]), draw.random() < 0.25
    rows = {}
    for name in names:
        for t in range(draw.randint(0, 15), end - draw.choice([0, 0, 10])):
            if draw.random() >= absent and not (observed and t % 7 > 4):
                row = {column: float(draw.randint(0, 999)) for column in VALUES} | {"b": draw.choice("pqr")}
                rows[name, t] = {column: None if draw.random() < missing else row[column] for column in VALUES}
    window = {"length": draw.randint(1, 6), "lead": draw.randint(0, 3), "horizon": draw.randint(1, 3)}
    columns = {"series": keys, "time": "t", "target": draw.choice([["y"], ["z", "y"]]), "static": ["area"]}
    columns["features"] = ["a", "b"] + ["y"] * (window["lead"] > 0 and draw.random() < 0.6)
    columns["known_future"] = ["k"] * (draw.random() < 0.4)
    columns["types"] = {"b": "category"}
    inputs = columns["features"] + columns["known_future"]
    columns["fill"] = {name: draw.randint(1, 4) for name in inputs if draw.random() < 0.4}
    columns["defaults"] = {name: -1 for name in ("a", "y") if draw.random() < 0.25}
    data = {"static": "static.csv", "gaps": draw.choice(["drop", "drop", "fill"]), "duplicates": "error"}
    if observed or data["gaps"] == "fill" or draw.random() < 0.3:
        window["step"] = "observed" if observed else CLOCKS[clock][1]
    cuts = (end // 2 + 1, end * 3 // 4)
    split = {part: str(CLOCKS[clock][0](cut)) for part, cut in zip(("validation", "test"), cuts, strict=True)}
    settings = {"data": data, "columns": columns, "window": window, "split": split}
    if masked:  # long windows, a new series, and a long gap
        window["length"] = draw.choice([window["length"], 9, 120])
        window["min_length"] = min(window["length"], draw.choice([1, 1, 3]))
        gap, born = range(gap_start := draw.randint(5, end), gap_start + draw.randint(0, 25)), draw.randint(0, end - 12)
        rows = {
            (name, t): row
            for (name, t), row in rows.items()
            if not (name == names[0] and t in gap) and not (name == names[-1] != names[0] and t < born)
        }
        if draw.random() < 0.2:
            split["start"] = str(CLOCKS[clock][0](STARTS_AT))
    return World(rows, {name: float(draw.randint(1, 99)) for name in names}, settings, clock, cuts)


def filed(world, seed, repeats=True):
    """The world's files, by name, in one of the ways that people file rows; and the `data` settings for that."""
    draw, keys = random.Random(seed), world.settings["columns"]["series"]
    way = draw.choice(["series", "time", "heap", "scatter", "lake"] + ["repeated", "corrected"] * repeats)
    place = {
        "series": lambda name, t: "-".join(name),
        "time": lambda name, t: t // 9,
        "heap": lambda name, t: "all",
        "lake": lambda name, t: f"site={name[0]}/week={t // 30}/part",
    }.get(way, lambda name, t: draw.randint(0, 4))
    shards = {}
    for (name, t), row in world.rows.items():
        cells = dict(zip(keys, name, strict=True)) | {"t": CLOCKS[world.clock][0](t)} | row
        if way == "lake":
            del cells["site"]
        shards.setdefault(place(name, t), []).append(cells)
        if way == "repeated" and draw.random() < 0.1:
            shards.setdefault("again", []).append(cells)
        if way == "corrected" and draw.random() < 0.2:
            shards.setdefault("-early", []).append(cells | {"y": 1234.0})
    files = {}
    for name, rows in shards.items():
        if way not in ("series", "time"):
            draw.shuffle(rows)
        lines = [",".join("" if cell is None else str(cell) for cell in row.values()) for row in rows]
        files[f"data/{name}.csv"] = "\n".join([",".join(rows[0]), *lines]) + "\n"
    if way == "lake":
        files |= {name.replace("part.csv", "_SUCCESS"): "" for name in files}
        files |= {"data/site=new/week=0/part.csv": "half written", "data/_temporary/part.csv": "junk"}
    lines = [",".join([*name, str(area)]) for name, area in world.areas.items()]
    files["static.csv"] = "\n".join([",".join([*keys, "area"]), *draw.sample(lines, len(lines))]) + "\n"
    more = {"lake": {"ready_marker": "_SUCCESS"}, "corrected": {"duplicates": "last"}}.get(way, {})
    return files, world.settings["data"] | more


def examples(world):
    """Each part's examples as `preview` shows them, and the count of those dropped, by reason."""
    columns, window = world.settings["columns"], world.settings["window"]
    times = sorted({t for _, t in world.rows})
    steps = times if window.get("step") == "observed" else list(range(times[0], times[-1] + 1))
    targeted = [t for (_, t), row in world.rows.items() if any(row[name] is not None for name in columns["target"])]
    future = max(targeted) + 1 if columns["known_future"] else times[-1] + 1
    length, reach = window["length"], window["lead"] + window["horizon"] - 1
    found, dropped = {"train": [], "validation": [], "test": []}, Counter(missing=0, gap=0, split=0)

    for series in sorted({name for name, _ in world.rows}):
        rows = {place: world.rows[series, t] for place, t in enumerate(steps) if (series, t) in world.rows}
        if world.settings["data"]["gaps"] == "fill":
            rows = {place: rows.get(place, dict.fromkeys(VALUES)) for place in range(min(rows), len(steps))}

        def as_input(name, place, rows=rows):
            if "min_length" in window and name == "k" and steps[place] >= future:
                return rows[place][name]
            for back in range(columns["fill"].get(name, 0) + 1):
                if rows.get(place - back, {}).get(name) is not None:
                    return rows[place - back][name]
            return columns["defaults"].get(name)

        def as_target(name, place, rows=rows):
            default = columns["defaults"].get(name) if steps[place] < future else None
            return default if rows[place][name] is None else rows[place][name]

        if "min_length" in window:
            _masked_examples(world, series, steps, max(targeted), rows, as_input, as_target, found, dropped)
            continue
        places = sorted(rows)
        for first, last in zip(places, places[length + reach - 1 :], strict=False):
            if last - first != length + reach - 1:
                dropped["gap"] += 1
                continue
            origin, ahead = last - reach, range(last - window["horizon"] + 1, last + 1)
            inputs = {name: [as_input(name, at) for at in range(first, origin + 1)] for name in columns["features"]}
            inputs |= {name: [as_input(name, at) for at in range(first, last + 1)] for name in columns["known_future"]}
            target = {name: [as_target(name, at) for at in ahead] for name in columns["target"]}
            parts = {list(found)[sum(steps[at] >= cut for cut in world.cuts)] for at in ahead}
            if any(None in values for name, values in [*inputs.items(), *target.items()] if name != "b"):
                dropped["missing"] += 1
            elif len(parts) > 1:
                dropped["split"] += 1
            else:
                found[parts.pop()].append(_shown(world, series, steps[origin], inputs, target))
    return found, dict(dropped)


def last_windows(world):
    """Under window.min_length, and without filling: the features that each live series is forecast from."""
    columns, window = world.settings["columns"], world.settings["window"]
    times = sorted({t for _, t in world.rows})
    steps = times if window.get("step") == "observed" else list(range(times[0], times[-1] + 1))
    history = ["y"] if "y" in columns["features"] else columns["features"]
    known = {place for place, row in world.rows.items() if any(row[name] is not None for name in history)}
    end = steps.index(max(t for _, t in known))
    last = ([None] * window["length"] + steps[: end + 1])[-window["length"] :]

    def stopped(series):
        past = sorted(t for name, t in known if name == series)
        if len(past) < 10 or (columns["known_future"] and any(n == series and t > steps[end] for n, t in world.rows)):
            return False
        pause = max(later - earlier for earlier, later in itertools.pairwise(past))
        silence, delay = end - steps.index(past[-1]), 168 if CLOCKS[world.clock][1] == "1h" else 14
        return silence > delay and steps[end] - past[-1] > 2 * pause

    return {
        series: [world.rows.get((series, t), {}).get("a") for t in last]
        for series in world.areas
        if sum((series, t) in known for t in last) >= window["min_length"] and not stopped(series)
    }


def _shown(world, series, t, inputs, target):
    keys = world.settings["columns"]["series"]
    return {
        "series": dict(zip(keys, series, strict=True)) if len(series) > 1 else series[0],
        "time": CLOCKS[world.clock][0](t),
        "inputs": inputs | {"area": world.areas[series]},
        "target": target,
    }


def _masked_examples(world, series, steps, last_target, rows, as_input, as_target, found, dropped):
    """Under window.min_length a window may end on any step, and what the series lacks is None."""
    columns, window = world.settings["columns"], world.settings["window"]
    start = STARTS_AT if "start" in world.settings["split"] else -1
    present = {place for place in rows if steps[place] >= start}
    dropped["split"] += len(rows) - len(present)

    def cells(read, names, places):
        return {name: [read(name, at) if at in present else None for at in places] for name in names}

    for last in range(len(steps)):
        origin = last - window["lead"] - window["horizon"] + 1
        first, ahead = origin - window["length"] + 1, range(last - window["horizon"] + 1, last + 1)
        inputs = cells(as_input, columns["features"], range(first, origin + 1))
        history = [inputs["y"]] if "y" in inputs else inputs.values()
        if sum(any(cell is not None for cell in step) for step in zip(*history, strict=True)) < window["min_length"]:
            continue
        inputs |= cells(as_input, columns["known_future"], range(first, last + 1))
        target = cells(as_target, columns["target"], ahead)
        known = [any(cell is not None for cell in step) for step in zip(*target.values(), strict=True)]
        parts = {list(found)[sum(steps[at] >= cut for cut in world.cuts)] for at in ahead}
        if not any(known) or (steps[last] > last_target and not known[-1]):
            dropped["missing"] += last in present
        elif len(parts) > 1:
            dropped["split"] += 1
        else:
            found[parts.pop()].append(_shown(world, series, steps[origin], inputs, target))
