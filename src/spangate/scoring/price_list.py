"""The rates in genai-prices' offline table, remembered on disk, as it takes 0.2 s to import."""

from __future__ import annotations

import sys
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from functools import cache, lru_cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import Struct

from spangate.files import write_atomically
from spangate.suite.model import Price

PERIOD_NS: Final = 1800 * 10**9  # listed prices change by date, and some by the half hour
_PERIODS_A_DAY: Final = 48
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=timezone.utc)
_COLUMNS: Final = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


class Tier(Struct, frozen=True):
    above: int  # input tokens; the whole call is then billed at this price
    price: Price
    per_call: float = 0


Tiers = tuple[Tier, ...]  # the highest first


class _Era(Struct, frozen=True):
    first_day: int
    by_period: list[Tiers]  # of a day; just one where the time of day does not matter


@lru_cache(maxsize=65536)
def listed(model: str, provider: str | None, period: int) -> Tiers:
    """The rates in a period of `PERIOD_NS`. There are none for a model that is not listed."""
    for era in _eras(model, provider):
        if period >= era.first_day * _PERIODS_A_DAY:
            return era.by_period[period % len(era.by_period)]
    return ()


@lru_cache(maxsize=4096)
def _eras(model: str, provider: str | None) -> list[_Era]:
    if (edition := _edition()) is None:
        return _look_up(model, provider)
    from platformdirs import user_cache_path

    name = sha256(ascii((edition, model, provider)).encode()).hexdigest()[:32]
    file = user_cache_path("spangate") / "prices" / f"{name}.json"
    with suppress(OSError, ValueError):
        return msgspec.json.decode(file.read_bytes(), type=list[_Era])
    eras = _look_up(model, provider)
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, msgspec.json.encode(eras))
    return eras


@cache
def _edition() -> str | None:
    """Changes with the table or this file. None if the program has loaded, and may alter, it."""
    spec = None if "genai_prices" in sys.modules else find_spec("genai_prices")
    with suppress(OSError):
        if spec and spec.origin:
            files = (Path(spec.origin).with_name("data.py"), Path(__file__))
            return str([(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    return None


def _look_up(model: str, provider: str | None) -> list[_Era]:
    """The latest first. The table's own arithmetic takes 100 times as long as ours."""
    # A trace's provider is often only the protocol that a gateway speaks.
    for name, provider_id in ((model, provider), (model, None), (model.rpartition("/")[2], None)):
        with suppress(LookupError):
            prices = _quote(name, provider_id, 0).model.prices
            terms = [each.constraint for each in prices] if isinstance(prices, list) else []
            dates = {getattr(term, "start_date", None) for term in terms}
            days = {0, *((day - _EPOCH.date()).days for day in dates if isinstance(day, date))}
            periods = _PERIODS_A_DAY if any(hasattr(term, "start_time") for term in terms) else 1
            return [_era(name, provider_id, day, periods) for day in sorted(days, reverse=True)]
    return []


def _era(model: str, provider: str | None, day: int, periods: int) -> _Era:
    first = day * _PERIODS_A_DAY
    return _Era(day, [_tiers(_quote(model, provider, first + n)) for n in range(periods)])


def _quote(model: str, provider: str | None, period: int) -> Any:
    from genai_prices import Usage, calc_price

    when = _EPOCH + timedelta(seconds=period * PERIOD_NS / 1e9)
    return calc_price(Usage(), model, provider_id=provider, genai_request_timestamp=when)


def _tiers(quote: Any) -> Tiers:
    columns = [getattr(quote.model_price, name) for name in _COLUMNS]

    def rate(column: Any, above: int) -> float | None:
        if column is None or not hasattr(column, "tiers"):
            return None if column is None else float(column)
        reached = [tier.price for tier in column.tiers if tier.start <= above]
        return float(reached[-1] if reached else column.base)

    def price(above: int) -> Price:
        input_rate, output_rate, cached, written = (rate(column, above) for column in columns)
        return Price(input_rate or 0, output_rate or 0, cached, written)

    starts = {tier.start for column in columns for tier in getattr(column, "tiers", ())}
    per_call = float(quote.total_price)
    return tuple(Tier(at, price(at), per_call) for at in sorted({-1, *starts}, reverse=True))
