"""What a model call cost: by the suite's own prices, or else by genai-prices' offline table."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import Struct

from spangate.files import write_atomically
from spangate.suite.sections import Price
from spangate.trajectory import Span


def price_call(call: Span, own: Mapping[str, Price]) -> float | None:
    """None where the price or the usage is unknown."""
    if call.model is None or call.input_tokens is None:
        return None
    if own and (price := _own_price(call.model, own)):
        return _billed(call, call.input_tokens, price)
    period = (call.start_ns or time.time_ns()) // PERIOD_NS
    for tier in lookup_tiers(call.model, call.provider, period):
        if call.input_tokens > tier.above:
            billed = _billed(call, call.input_tokens, tier.price)
            return None if billed is None else billed + tier.per_call
    return None


def _billed(call: Span, input_tokens: int, price: Price) -> float | None:
    if call.output_tokens is None and price.output:
        return None
    cached, written = call.cached_tokens or 0, call.cache_write_tokens or 0
    if cached or written:
        read = (
            max(input_tokens - cached - written, 0) * price.input
            + cached * (price.input if price.cached is None else price.cached)
            + written * (price.input if price.cache_write is None else price.cache_write)
        )
    else:
        read = input_tokens * price.input
    return (read + (call.output_tokens or 0) * price.output) / 1e6


def _own_price(model: str, own: Mapping[str, Price]) -> Price | None:
    """By its name, by a glob, or by the name that a dated version extends."""
    fitting = (
        price
        for name, price in own.items()
        if fnmatchcase(model, name) or fnmatchcase(model, f"{name}-20[0-9][0-9]*")
    )
    return own.get(model) or next(fitting, None)


# MERGED The rates in genai-prices' offline table, remembered on disk, as it takes 0.2 s to import.


PERIOD_NS: Final = 1800 * 10**9  # listed prices change by date, and some by the half hour
_PERIODS_A_DAY: Final = 48
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=timezone.utc)
_COLUMNS: Final = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


class PriceTier(Struct, frozen=True):
    above: int  # input tokens; the whole call is then billed at this price
    price: Price
    per_call: float = 0


PriceTiers = tuple[PriceTier, ...]  # the highest first


class _Era(Struct, frozen=True):
    first_day: int
    by_period: list[PriceTiers]  # of a day; just one where the time of day does not matter


@lru_cache(maxsize=65536)
def lookup_tiers(model: str, provider: str | None, period: int) -> PriceTiers:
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


def _tiers(quote: Any) -> PriceTiers:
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
    return tuple(PriceTier(at, price(at), per_call) for at in sorted({-1, *starts}, reverse=True))
