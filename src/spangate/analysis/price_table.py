"""Looks a model's rates up in genai-prices' offline table.

That table takes 0.2 s to import, and its arithmetic is 100 times slower than ours. So the rates
are copied out of it, and cached on disk.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from functools import cache, lru_cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final, TypeAlias

import msgspec
from msgspec import Struct

from spangate.files import write_atomically
from spangate.text import lazy_regex

# Listed prices change by date, and some by the time of day, so time is cut into half-hour slots.
NS_PER_SLOT: Final = 1800 * 10**9
SLOTS_PER_DAY: Final = 48

# Each kind of token that is counted, after the kinds that include it.
TOKEN_KINDS: Final = {
    "input": (),
    "output": (),
    "cache_read": ("input",),
    "cache_write": ("input",),
    "cache_write_1h": ("input", "cache_write"),
    "input_audio": ("input",),
    "input_image": ("input",),
    "input_video": ("input",),
    "cache_audio_read": ("input", "cache_read", "input_audio"),
    "cache_image_read": ("input", "cache_read", "input_image"),
    "cache_video_read": ("input", "cache_read", "input_video"),
    **{f"output_{kind}": ("output",) for kind in ("audio", "image", "video")},
    "output_reasoning": ("output",),
    "output_citation": ("output",),
}
# Unless it has a rate, a kind of token costs the same as its whole. These kinds never do.
_COSTLIER_KINDS: Final = frozenset({"input_audio", "output_audio", "output_image", "output_video"})

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=timezone.utc)
_LOCAL_SERVER: Final = lazy_regex(
    r"(?:^|/)(?:ollama|lm.?studio|(?:hosted_)?vllm|llama.?(?:cpp|file)|mlx|local|sglang|gpt4all)"
)
# What a name may add to the listed one and still mean the same model: a date, a version, a region.
_DECORATION: Final = lazy_regex(
    r"[-@](?:20\d\d-?\d\d-?\d\d|\d\d-\d\d(?:\d\d)?|\d{3,4}|latest|preview|exp)\b"
    r"|-v\d(?::\d)?(?=$|@)|\[1m\]$|^arn:.*/|^(?:[a-z-]+\.)?(?:anthropic|amazon)\."
)
# Only their makers' prices apply to these providers' models, and others imitate their APIs.
_CLOSED_MAKERS: Final = ("openai", "anthropic", "google", "x-ai")
_PROVIDER_BY_NAME: Final = {"anthropic.": "aws", "amazon.": "aws", "text-embedding-": "openai"}


class Rates(Struct, frozen=True):
    """Dollars for one of each thing that a call counts, beyond what its wholes cost already.

    So the rate of cached input is negative. A count that is not here cannot be priced.
    """

    per_count: dict[str, float]
    above: int = -1  # they apply to all of a call that has more input tokens than this


class _PricePeriod(Struct, frozen=True):
    """A model's rates from one date until the next change."""

    first_day: int  # since the epoch
    by_slot: list[tuple[Rates, ...]]  # just one where the time of day does not matter


_Context: TypeAlias = dict[str, str]  # how a call was served, in the table's terms


def to_rates(per_million: Mapping[str, float], fees: Mapping[str, float], above: int = -1) -> Rates:
    """Return the rates for whole prices per million tokens, and for fees per thousand uses."""
    rates = {name: fee / 1e3 for name, fee in fees.items()}
    for kind, wholes in TOKEN_KINDS.items():
        if kind in per_million:
            rates[kind] = per_million[kind] / 1e6 - sum(rates.get(whole, 0) for whole in wholes)
        elif kind not in _COSTLIER_KINDS:
            rates[kind] = 0
    if "cache_write" in per_million and "cache_write_1h" not in per_million:
        del rates["cache_write_1h"]  # whoever charges for writes charges more for these
    return Rates(rates, above)


@lru_cache(maxsize=65536)
def find_rates(model: str, provider: str | None, mode: str, slot: int) -> tuple[Rates, ...]:
    """Return the listed rates at a time, those for the longest prompts first. There may be none.

    `mode` is a word of `Span.billing`, such as `speed=fast`, or empty for the standard rates.
    """
    for period in _load_periods(model, provider, mode):
        if slot >= period.first_day * SLOTS_PER_DAY:
            return period.by_slot[slot % len(period.by_slot)]
    return ()


@lru_cache(maxsize=4096)
def _load_periods(model: str, provider: str | None, mode: str) -> list[_PricePeriod]:
    """Return a model's rates, the latest first, from the disk cache if they are there."""
    if (version := _get_cache_version()) is None:
        return _query_periods(model, provider, mode)
    from platformdirs import user_cache_path

    name = sha256(ascii((version, model, provider, mode)).encode()).hexdigest()[:32]
    file = user_cache_path("spangate") / "prices" / f"{name}.json"
    with suppress(OSError, ValueError):
        return msgspec.json.decode(file.read_bytes(), type=list[_PricePeriod])
    periods = _query_periods(model, provider, mode)
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, msgspec.json.encode(periods))
    return periods


def may_have_edited_prices() -> bool:
    """Return whether the program has imported the table itself, so no cached price is safe."""
    return _get_cache_version() is None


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


def _query_periods(name: str, provider_name: str | None, mode: str) -> list[_PricePeriod]:
    if not (found := _find_model(name.lower(), (provider_name or "").lower())):
        return []
    provider, model = found
    key, _, value = ("processing=batch" if mode == "service_tier=batch" else mode).partition("=")
    context = {key: value} if mode else {}
    dated = [*(model.prices if type(model.prices) is list else ()), *(model.price_variants or ())]
    terms = [each.constraint for each in dated]
    dates = {getattr(term, "start_date", None) for term in terms}
    days = {0, *((day - _EPOCH.date()).days for day in dates if isinstance(day, date))}
    slots = range(SLOTS_PER_DAY if any(hasattr(term, "start_time") for term in terms) else 1)
    return [
        _PricePeriod(
            day, [_query_rates(provider, model, context, day * SLOTS_PER_DAY + at) for at in slots]
        )
        for day in sorted(days, reverse=True)
    ]


def _query_rates(provider: Any, model: Any, context: _Context, slot: int) -> tuple[Rates, ...]:
    from genai_prices import Usage

    when = _EPOCH + timedelta(seconds=slot * NS_PER_SLOT / 1e9)
    quote = model.calc_price(Usage(), provider, genai_request_timestamp=when, price_context=context)
    if context and quote.model_price == model.get_prices(when):
        return ()  # the table falls back on the standard price for a mode that it does not list
    columns = {key: value for key, value in vars(quote.model_price).items() if value is not None}
    tokens = {kind: columns.pop(key) for kind in TOKEN_KINDS if (key := f"{kind}_mtok") in columns}
    fees = {key.removesuffix("_kcount"): fee for key, fee in columns.items()}
    if not fees.keys() <= {"requests", "web_searches", "storage_searches"}:
        return ()  # it is billed by something that is not counted, such as seconds or pages
    if tokens and "input" not in tokens:
        return ()
    if provider.id == "google" and "input" in tokens:  # which lists audio only where it costs more
        tokens.setdefault("input_audio", tokens["input"])
    tiers = [tier for rate in (tokens | fees).values() for tier in getattr(rate, "tiers", ())]
    starts = sorted({-1, *(tier.start for tier in tiers)}, reverse=True)
    return tuple(to_rates(_read_tier(tokens, at), _read_tier(fees, at), at) for at in starts)


def _read_tier(columns: dict[str, Any], above: int) -> dict[str, float]:
    def read(column: Any) -> float:
        reached = [tier.price for tier in getattr(column, "tiers", ()) if tier.start <= above]
        return float(reached[-1] if reached else getattr(column, "base", column))

    return {name: read(column) for name, column in columns.items()}


def _find_model(name: str, provider_name: str) -> tuple[Any, Any] | None:
    """Return the table's provider and model, unless the call ran locally or only resembles one."""
    if _LOCAL_SERVER.search(f"{provider_name}/{name}"):
        return None
    from genai_prices.data_snapshot import get_snapshot

    table = get_snapshot()
    for provider, model_name in _list_candidates(table, name, provider_name):
        model = provider.find_model(model_name, all_providers=table.providers)
        if model and _is_same_model(model_name, model):
            return provider, model
    return None


def _list_candidates(table: Any, name: str, provider_name: str) -> Iterator[tuple[Any, str]]:
    """Yield each provider that may have billed for a model, with the model's name there."""
    from genai_prices.data_snapshot import find_provider_by_id

    if provider := provider_name and find_provider_by_id(table.providers, provider_name):
        yield provider, name
        if provider.id not in _CLOSED_MAKERS:  # a reseller, whose price is not the maker's
            yield provider, name.removeprefix(f"{provider_name}/")
            return
    for text, provider_id in _PROVIDER_BY_NAME.items():
        if text in name and "/" not in name:
            yield find_provider_by_id(table.providers, provider_id), name
    with suppress(LookupError):
        yield table.find_provider(name, None, None), name
    prefix, _, rest = name.partition("/")
    if rest and find_provider_by_id(table.providers, prefix):
        yield from _list_candidates(table, rest, prefix)
    elif rest:  # a gateway, or the hub's name for open weights that anyone may serve
        candidates = _list_candidates(table, rest, "")
        yield from (each for each in candidates if each[0].id in _CLOSED_MAKERS)


def _is_same_model(name: str, model: Any) -> bool:
    """Return whether a name means the listed model, which may match all that starts like it."""
    if not (model.is_match(f"{name}-x") or model.is_match(f"x-{name}")):
        return True
    plain = re.sub(r"(?<=^ft:)([^:]*):.*|(?<=\.ft)-.*", r"\1", name)  # less a fine-tune's owner
    words = re.findall("[a-z0-9]+", _DECORATION.sub("", plain))
    return set(words) <= set(re.findall("[a-z0-9]+", f"{model.id} {model.match}".lower()))
