"""Dates as closed intervals of UTC seconds, so that one rule serves moments, days and years."""

import math
from datetime import UTC, date, datetime, timedelta

Period = tuple[float, float]

OPEN: Period = (-math.inf, math.inf)
DAY = 86_400
_TICK = 0.001  # a period ends just before the next begins
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def seconds(when: date) -> float:
    """The moment at which `when` begins. A time without a zone is UTC."""
    moment = when if isinstance(when, datetime) else datetime(when.year, when.month, when.day)
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH).total_seconds()


def period_of(when: date) -> Period:
    start = seconds(when)
    return (start, start) if isinstance(when, datetime) else (start, start + DAY - _TICK)


def month_period(year: int, month: int) -> Period:
    return seconds(date(year, month, 1)), seconds(date(year + month // 12, month % 12 + 1, 1)) - _TICK


def year_period(year: int) -> Period:
    return month_period(year, 1)[0], month_period(year, 12)[1]


def iso(moment: float) -> str | None:
    """A day for the first or last instant of one, else a UTC time. None for an open end."""
    if not math.isfinite(moment):
        return None
    when = EPOCH + timedelta(seconds=float(moment))
    if moment % DAY == 0 or moment % DAY > DAY - 2 * _TICK:
        return when.date().isoformat()
    return when.isoformat(timespec="seconds").replace("+00:00", "Z")
