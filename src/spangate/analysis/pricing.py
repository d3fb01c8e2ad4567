"""Prices model calls and runs, by the suite's own prices or else by the listed ones.

A call that was billed for anything without a rate has no known cost.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from math import prod
from typing import Final

from msgspec.structs import astuple

from spangate.analysis.price_table import NS_PER_SLOT, TOKEN_KINDS, Rates, find_rates, to_rates
from spangate.dialects.usage import EMBEDDING, PAID_TOOLS
from spangate.dialects.usage_counts import CACHED_PARTS, PEAK_INPUT
from spangate.suite import Price
from spangate.trajectory import Run, Span

# What each rate of a suite's `Price` is for, in the order of its fields.
_OWN_RATES: Final = (
    *("input", "output", "cache_read", "cache_write", "cache_write_1h"),
    *("input_audio", "output_audio", "web_searches"),
)
_TOTALS: Final = ("agent", "usage")  # the kinds of span that sum many calls
_NO_COUNTS: Final = "a model call has no token counts"
_PLAIN: Final[tuple[Mapping[str, int], str]] = ({}, "")  # no further counts, and no mode
_MAX_COUNT_DIGITS: Final = 18


def price_call(call: Span, own_prices: Mapping[str, Price]) -> float | None:
    """Return the cost of a model call in dollars, or None if its price or usage is unknown."""
    cost = _price_or_explain(call, own_prices)
    return None if isinstance(cost, str) else cost


def price_run(run: Run, own_prices: Mapping[str, Price]) -> float | None:
    """Return the cost of a run whose steps are priced, or None if that of any call is unknown."""
    if run.recorded_cost is not None:
        return run.recorded_cost
    if run.joined_turns:
        costs = [price_run(turn, own_prices) for turn in _list_billed_turns(run, own_prices)]
    else:
        costs = [
            price_call(call, own_prices) if call.cost_usd is None else call.cost_usd
            for call in _list_billed(run, own_prices)
        ]
    return None if not costs or None in costs else sum(costs)  # type: ignore[arg-type]


def explain_unknown_cost(run: Run, own_prices: Mapping[str, Price]) -> str:
    """Return why `price_run` gave None, in words that are the same for the same cause."""
    for turn in _list_billed_turns(run, own_prices):
        if price_run(turn, own_prices) is None:
            return explain_unknown_cost(turn, own_prices)
    for call in _list_billed(run, own_prices):
        if call.cost_usd is None and isinstance(reason := _price_or_explain(call, own_prices), str):
            return reason
    return "no model call is recorded" if run.model_calls_known else "its model calls are unknown"


def _list_billed_turns(run: Run, own_prices: Mapping[str, Price]) -> list[Run]:
    """Return the turns of a joined session, except those that are known to have called no model."""
    return [
        turn
        for turn in run.joined_turns
        if turn.recorded_cost is not None
        or _list_billed(turn, own_prices)
        or not turn.model_calls_known
    ]


def _list_billed(run: Run, own_prices: Mapping[str, Price]) -> list[Span]:
    """Return the spans whose costs add up to the run's."""
    calls = [*run.usage_totals]
    if not calls and run.model_calls_known:
        calls = [step for step in run.steps if step.cost_usd is not None or step.billed]
    if calls and (embeddings := [span for span in run.spans if span.billing == EMBEDDING]):
        calls += _select_embeddings(embeddings, calls, own_prices)
    return calls


def _select_embeddings(
    embeddings: list[Span], calls: list[Span], own_prices: Mapping[str, Price]
) -> Iterator[Span]:
    """Yield each embedding request that was paid for, once, though several spans may show it."""
    counted = {s.span_id for s in (*embeddings, *calls) if s.input_tokens and s.kind not in _TOTALS}
    wrappers = {span.parent_id for span in embeddings}
    for span in embeddings:
        if span.parent_id in counted:
            continue
        # Without counts it is a wrapper, a failure or a local model, unless the model has a price.
        model = span.model if span.ok and span.span_id not in wrappers else None
        is_priced = model and (_find_own_price(model, own_prices) or _find_listed(span, model, ""))
        if span.input_tokens or span.cost_usd or is_priced:
            yield span


def _price_or_explain(call: Span, own_prices: Mapping[str, Price]) -> float | str:
    """Return a call's cost in dollars, or why it is unknown."""
    model, inputs = call.model, call.input_tokens
    if model is None:
        return "a model call names no model"
    own = _find_own_price(model, own_prices) if own_prices else None
    if own and not any(astuple(own)):
        return 0.0  # free, whatever it used
    if inputs is None:
        return _NO_COUNTS
    counts, mode = _parse_billing(call.billing) if call.billing else _PLAIN
    factor = 1.0
    if own:
        brackets: tuple[Rates, ...] = (_to_own_rates(astuple(own)[: len(_OWN_RATES)]),)
        try:
            factor = prod(own.multipliers[word.partition("=")[2]] for word in mode.split())
        except KeyError:
            return _explain_missing_rate(model, mode)
    elif not (brackets := _find_listed(call, model, mode)):
        is_listed = mode and _find_listed(call, model, "")
        return (
            _explain_missing_rate(model, mode) if is_listed else f"no price is listed for {model}"
        )

    # A run's totals, and a call that sampled the model several times, sum many prompts.
    is_sum = call.kind in _TOTALS or PEAK_INPUT in counts
    size = counts[PEAK_INPUT] if is_sum and call.kind not in _TOTALS else inputs
    for bracket in brackets:
        if size > bracket.above:
            break
    rates = bracket.per_count
    if is_sum and (bracket.above >= 0 or "requests" in rates):
        return f"the price of {model} depends on each call, and only their total is recorded"
    if call.output_tokens is None and rates["output"]:
        return _NO_COUNTS
    if (counts or call.provider_codes) and (reason := _find_unpriced(call, counts, rates)):
        return reason
    return _add_up(call, inputs, counts, rates, factor)


def _add_up(
    call: Span, inputs: int, counts: Mapping[str, int], rates: dict[str, float], factor: float
) -> float:
    """Return the cost of a call's tokens, times a factor, and its fees."""
    cached, written = call.cached_tokens or 0, call.cache_write_tokens or 0
    cost = inputs * rates["input"] + (call.output_tokens or 0) * rates["output"]
    if cached or written:
        cost += cached * rates["cache_read"] + written * rates["cache_write"]
        if cached + written > inputs:  # they were counted apart
            cost += (cached + written - inputs) * rates["input"]
    if call.reasoning_tokens:
        cost += call.reasoning_tokens * rates["output_reasoning"]
    fees = rates.get("requests", 0)
    for name in counts:
        if name in TOKEN_KINDS:
            cost += counts[name] * rates.get(name, 0)
        else:
            fees += counts[name] * rates.get(name, 0)
    return cost * factor + fees if cost > 0 else fees


def _find_unpriced(call: Span, counts: Mapping[str, int], rates: dict[str, float]) -> str | None:
    """Return what a call was billed for that has no rate or no count, in words, or None."""
    for name, count in counts.items():
        if count and name not in rates and name != PEAK_INPUT:
            return _explain_missing_rate(call.model, name)
        part = CACHED_PARTS.get(name)
        if part and call.cached_tokens and rates[part] and part not in counts:
            return f"a call of {call.model} does not say how much of its {name} was cached"
    for at, code in enumerate(call.provider_codes[: len(call.asked_names)]):
        name = call.asked_names[at]
        if code in ("OK", "UNKNOWN") and name in PAID_TOOLS and PAID_TOOLS[name] not in counts:
            return f"a call of {call.model} used {name}, and does not say how often that was billed"
    return None


def _parse_billing(billing: str) -> tuple[Mapping[str, int], str]:
    """Return the counts in `Span.billing`, and its other words, which say how it was served."""
    counts, modes = {}, []
    for word in billing.split():
        name, _, value = word.partition("=")
        if value.isdecimal() and len(value) <= _MAX_COUNT_DIGITS:
            counts[name] = int(value)
        elif word != EMBEDDING:
            modes.append(word)
    return counts, " ".join(modes)


def _explain_missing_rate(model: str | None, billed_for: str) -> str:
    return f"{model} was billed for {billed_for}, which has no listed rate"


def _find_listed(call: Span, model: str, mode: str) -> tuple[Rates, ...]:
    return find_rates(model, call.provider, mode, (call.start_ns or time.time_ns()) // NS_PER_SLOT)


def _find_own_price(model: str, own_prices: Mapping[str, Price]) -> Price | None:
    """Look a model up by its name, by a glob, or by its name without the date of its version."""
    matching = (
        price
        for name, price in own_prices.items()
        if fnmatchcase(model, name) or fnmatchcase(model, f"{name}-20[0-9][0-9]*")
    )
    return own_prices.get(model) or next(matching, None)


@lru_cache(maxsize=1024)
def _to_own_rates(amounts: tuple[float | None, ...]) -> Rates:
    stated = {name: n for name, n in zip(_OWN_RATES, amounts, strict=True) if n is not None}
    fees = {"web_searches": stated.pop("web_searches")} if "web_searches" in stated else {}
    return to_rates(stated, fees)
