"""Prices model calls, by the suite's own prices or else by genai-prices' offline table.

That table takes 0.2 s to import, so the rates that were looked up are cached on disk.
"""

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
from typing import Any, Final, TypeAlias

import msgspec
from msgspec import Struct

from spangate.files import write_atomically
from spangate.suite import Price
from spangate.trajectory import Run, Span

# Listed prices change by date, and some by the time of day, so time is cut into half-hour slots.
NS_PER_SLOT: Final = 1800 * 10**9
SLOTS_PER_DAY: Final = 48

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=timezone.utc)
_RATE_COLUMNS: Final = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


class _Bracket(Struct, frozen=True):
    """The price of calls with more than a number of input tokens."""

    above: int
    price: Price  # applies to the whole call
    per_call: float = 0


_Brackets: TypeAlias = tuple[_Bracket, ...]  # the highest first


class _PricePeriod(Struct, frozen=True):
    """A model's prices from one date until the next change."""

    first_day: int  # since the epoch
    by_slot: list[_Brackets]  # just one where the time of day does not matter


def price_call(call: Span, own_prices: Mapping[str, Price]) -> float | None:
    """Return the cost of a model call in dollars, or None if its price or usage is unknown."""
    if call.model is None or call.input_tokens is None:
        return None
    if own_prices and (price := _find_own_price(call.model, own_prices)):
        return _price_tokens(call, call.input_tokens, price)
    slot = (call.start_ns or time.time_ns()) // NS_PER_SLOT
    for bracket in _find_brackets(call.model, call.provider, slot):
        if call.input_tokens > bracket.above:
            cost = _price_tokens(call, call.input_tokens, bracket.price)
            return None if cost is None else cost + bracket.per_call
    return None


def price_run(run: Run, own_prices: Mapping[str, Price]) -> float | None:
    """Return the cost of a run whose steps are priced, or None if that of any call is unknown."""
    if run.recorded_cost is not None:
        return run.recorded_cost
    costs = [agent.cost_usd or price_call(agent, own_prices) for agent in run.usage_totals] or [
        step.cost_usd for step in run.steps if step.cost_usd is not None or step.billed
    ]
    return None if not costs or None in costs else sum(costs)  # type: ignore[arg-type]


def _price_tokens(call: Span, input_tokens: int, price: Price) -> float | None:
    if call.output_tokens is None and price.output:
        return None
    cached, written = call.cached_tokens or 0, call.cache_write_tokens or 0
    if cached or written:
        input_cost = (
            max(input_tokens - cached - written, 0) * price.input
            + cached * (price.input if price.cached is None else price.cached)
            + written * (price.input if price.cache_write is None else price.cache_write)
        )
    else:
        input_cost = input_tokens * price.input
    return (input_cost + (call.output_tokens or 0) * price.output) / 1e6


def _find_own_price(model: str, own_prices: Mapping[str, Price]) -> Price | None:
    """Look a model up by its name, by a glob, or by its name without the date of its version."""
    matching = (
        price
        for name, price in own_prices.items()
        if fnmatchcase(model, name) or fnmatchcase(model, f"{name}-20[0-9][0-9]*")
    )
    return own_prices.get(model) or next(matching, None)


@lru_cache(maxsize=65536)
def _find_brackets(model: str, provider: str | None, slot: int) -> _Brackets:
    """Return the listed prices at a time. There are none for a model that is not listed."""
    for period in _load_periods(model, provider):
        if slot >= period.first_day * SLOTS_PER_DAY:
            return period.by_slot[slot % len(period.by_slot)]
    return ()


@lru_cache(maxsize=4096)
def _load_periods(model: str, provider: str | None) -> list[_PricePeriod]:
    """Return a model's prices, the latest first, from the disk cache if they are there."""
    if (version := _get_cache_version()) is None:
        return _query_periods(model, provider)
    from platformdirs import user_cache_path

    name = sha256(ascii((version, model, provider)).encode()).hexdigest()[:32]
    file = user_cache_path("spangate") / "prices" / f"{name}.json"
    with suppress(OSError, ValueError):
        return msgspec.json.decode(file.read_bytes(), type=list[_PricePeriod])
    periods = _query_periods(model, provider)
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, msgspec.json.encode(periods))
    return periods


@cache
def _get_cache_version() -> str | None:
    """Return a text that changes with the table and with this file, or None to skip the cache.

    It is skipped if the program has imported the table itself, and so may have edited it.
    """
    spec = None if "genai_prices" in sys.modules else find_spec("genai_prices")
    with suppress(OSError):
        if spec and spec.origin:
            files = (Path(spec.origin).with_name("data.py"), Path(__file__))
            return str([(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    return None


def _query_periods(model: str, provider: str | None) -> list[_PricePeriod]:
    """Copy a model's rates out of the table, whose own arithmetic is 100 times slower than ours."""
    # A trace's provider is often only the protocol that a gateway speaks.
    for name, provider_id in ((model, provider), (model, None), (model.rpartition("/")[2], None)):
        with suppress(LookupError):
            prices = _query_table(name, provider_id, 0).model.prices
            terms = [each.constraint for each in prices] if isinstance(prices, list) else []
            dates = {getattr(term, "start_date", None) for term in terms}
            days = {0, *((day - _EPOCH.date()).days for day in dates if isinstance(day, date))}
            slots = SLOTS_PER_DAY if any(hasattr(term, "start_time") for term in terms) else 1
            return [_query_day(name, provider_id, day, slots) for day in sorted(days, reverse=True)]
    return []


def _query_day(model: str, provider: str | None, day: int, slots: int) -> _PricePeriod:
    quotes = (_query_table(model, provider, day * SLOTS_PER_DAY + slot) for slot in range(slots))
    return _PricePeriod(day, [_read_brackets(quote) for quote in quotes])


def _query_table(model: str, provider: str | None, slot: int) -> Any:
    """Return genai-prices' quote for a call that uses no tokens."""
    from genai_prices import Usage, calc_price

    when = _EPOCH + timedelta(seconds=slot * NS_PER_SLOT / 1e9)
    return calc_price(Usage(), model, provider_id=provider, genai_request_timestamp=when)


def _read_brackets(quote: Any) -> _Brackets:
    columns = [getattr(quote.model_price, name) for name in _RATE_COLUMNS]

    def read_rate(column: Any, above: int) -> float | None:
        if column is None or not hasattr(column, "tiers"):
            return None if column is None else float(column)
        reached = [tier.price for tier in column.tiers if tier.start <= above]
        return float(reached[-1] if reached else column.base)

    def read_price(above: int) -> Price:
        input_rate, output_rate, cached, written = (read_rate(each, above) for each in columns)
        return Price(input_rate or 0, output_rate or 0, cached, written)

    starts = {tier.start for column in columns for tier in getattr(column, "tiers", ())}
    per_call = float(quote.total_price)
    return tuple(_Bracket(at, read_price(at), per_call) for at in sorted({-1, *starts})[::-1])
