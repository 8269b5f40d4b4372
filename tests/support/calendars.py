"""Drawn calendars, zones, holes and lengths. pandas makes the times: those of the data, and the ones that follow."""

import random
from dataclasses import dataclass, field

import holidays
import pandas as pd
from pandas import offsets

ZONES = ("Europe/Berlin", "America/New_York", "Australia/Sydney", "Asia/Kolkata", "Europe/London", "UTC")
MARKET = offsets.CustomBusinessDay(holidays=list(holidays.financial_holidays("NYSE", years=range(2000, 2040))))


@dataclass(frozen=True)
class Calendar:
    frequency: object
    lengths: tuple[int, int]
    observed: bool = False
    by_clock: bool = True  # whether pandas makes the times by the wall clock, and then gives them their zone
    columns: dict = field(default_factory=dict)
    text: str | None = None  # a strftime format, or "period"
    data: dict = field(default_factory=dict)


CALENDARS = {
    "quarter hours": Calendar("15min", (200, 900), by_clock=False),
    "hours": Calendar("h", (100, 900), by_clock=False),
    "six hours by the clock": Calendar("6h", (1500, 1600)),
    "six hours by UTC": Calendar("6h", (1500, 1600), by_clock=False),
    "days": Calendar("D", (40, 500)),
    "weeks": Calendar("W-WED", (30, 120)),
    "ISO weeks": Calendar("W-MON", (30, 200), text="%G-W%V"),
    "ISO weeks in digits": Calendar("W-MON", (30, 200), text="%G%V", data={"time_format": "%G%V"}),
    "month starts": Calendar("MS", (20, 90)),
    "month ends": Calendar("ME", (20, 90)),
    "a day of the month": Calendar(None, (20, 90)),
    "first working days": Calendar("BMS", (20, 90)),
    "last working days": Calendar("BME", (20, 90)),
    "quarter ends": Calendar("QE-NOV", (20, 40)),
    "quarters": Calendar("QS", (20, 40), text="period"),
    "years": Calendar("YE-JUN", (20, 25)),
    "twice a month": Calendar("SME", (30, 90), observed=True),
    "third Fridays": Calendar("WOM-3FRI", (20, 60), observed=True),
    "weekdays": Calendar("B", (25, 400), observed=True),
    "Sunday to Thursday": Calendar(offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"), (25, 300), observed=True),
    "trading days": Calendar(MARKET, (60, 500), observed=True, columns={"holidays": "NYSE"}),
    "opening hours": Calendar(offsets.BusinessHour(start="09:00", end="17:00"), (200, 1200), observed=True),
}


@dataclass(frozen=True)
class Drawn:
    name: str
    times: pd.DatetimeIndex  # of the data, and then of the horizon
    rows: pd.DataFrame
    settings: dict
    parquet: bool
    holed: bool


def _times(draw, calendar, count, zone):
    # Many end just before the clocks change, or before a short month.
    end = pd.Timestamp(draw.choice(["2023-03-26", "2023-10-29", "2024-03-10", "2023-11-05", "2025-01-01"]))
    end += pd.Timedelta(days=draw.choice([0, 0, 1, 2, draw.randint(0, 700)]))
    if calendar.frequency is None:
        day = draw.choice([1, 10, 28, 28, 29, 30])
        first = pd.Timestamp(2015, 1, day)
        times = pd.DatetimeIndex([first + pd.DateOffset(months=month) for month in range(count)])
    elif calendar.by_clock:
        times = pd.date_range(end=end, periods=count + 1, freq=calendar.frequency)[1:]  # the first may be closing time
    else:
        last = end + pd.Timedelta(hours=draw.randint(0, 9))
        return pd.date_range(end=last, periods=count, freq=calendar.frequency, tz="UTC").tz_convert(zone)
    return times.tz_localize(zone)


def drawn(seed):
    draw = random.Random(seed)
    name = list(CALENDARS)[seed % len(CALENDARS)]
    calendar, horizon = CALENDARS[name], draw.randint(1, 12)
    zone = None if calendar.text else draw.choice([None, *ZONES])
    times = _times(draw, calendar, draw.randint(*calendar.lengths) + horizon, zone)
    written = draw.choice(["offsets", "clock times", "UTC", "typed"]) if zone else draw.choice(["text", "typed"])
    past, holed = times[:-horizon], draw.random() < 0.5
    rows = pd.concat([pd.DataFrame({"id": series, "t": past, "y": 1.0}) for series in "ab"], ignore_index=True)
    if holed:  # in b alone, so that every time is still observed
        rows = rows[[series == "a" or draw.random() > 0.1 for series in rows.id]]
        rows = rows[(rows.id == "a") | (rows.t.dt.hour > 3) | (rows.t.dt.hour == 0) | (written != "clock times")]

    data = dict(calendar.data)
    if zone and (written != "typed" or draw.random() < 0.5):
        # Offsets alone tell the zone once the clocks have changed, unless the change is yet to come.
        tells = written == "offsets" and len({time.utcoffset() for time in past}) > 1 and name == "days"
        data |= {} if tells and len(past) > 370 else {"timezone": zone}
    if calendar.text == "period":
        rows["t"] = rows.t.dt.to_period("Q")
    elif calendar.text:
        rows["t"] = rows.t.dt.strftime(calendar.text)
    elif written == "clock times":
        rows["t"] = rows.t.dt.tz_localize(None)
    elif written == "UTC":
        rows["t"] = rows.t.dt.tz_convert("UTC")

    window = {"length": draw.randint(1, 6), "horizon": horizon}
    if draw.random() < 0.4:
        window["min_length"] = 1
    if calendar.observed and (not window.get("min_length") or name == "third Fridays" or draw.random() < 0.3):
        window["step"] = "observed"
    columns = {"series": "id", "time": "t", "target": "y", "features": "y"} | calendar.columns
    return Drawn(name, times, rows, {"data": data, "columns": columns, "window": window}, written == "typed", holed)
