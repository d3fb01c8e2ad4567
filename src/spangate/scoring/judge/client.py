"""Sends the judge's prompts to an OpenAI-compatible endpoint."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, Final, TypeAlias
from urllib.parse import parse_qsl, urlsplit

import msgspec
import openai
from msgspec import Struct

from spangate.analysis.pricing import price_call
from spangate.errors import InputError
from spangate.retry_after import parse_retry_after
from spangate.scoring.judge.prompts import JudgeError, PromptCutError
from spangate.suite import Judge, Price
from spangate.trajectory import Span

_OPENAI_URL: Final = "https://api.openai.com/v1"
_HINTS_BY_STATUS: Final = {
    400: " (a run may be too long for the model's context)",
    401: " (check OPENAI_API_KEY or, for another host than its own, SPANGATE_JUDGE_KEY)",
    404: " (check the model's name, and whether the URL should end in /v1)",
    429: " (a rate limit or quota)",
}
_BUSY_STATUSES: Final = (429, 503, 529)  # the model did no work, so a retry costs nothing
MIN_BACKOFF_S: Final = 0.5
MAX_BACKOFF_S: Final = 16.0
# Tokenizers split text at least at words, numbers and runs of punctuation.
_AT_LEAST_ONE_TOKEN: Final = re.compile(
    r"[\u3040-\ud7af]{1,4}|[^\W\d_]{1,16}|\d{1,8}|[^\w\s]{2,64}"
)
MIN_CONTEXT_TOKENS: Final = 1024


Messages: TypeAlias = Sequence[Mapping[str, str]]  # each with a `role` and its `content`


class Completion(Struct, frozen=True):
    """A model's reply, and what was billed for it."""

    text: str
    call: Span  # with the model, the tokens and the cost


class _Message(Struct):
    content: str


class _Choice(Struct):
    message: _Message


class _PromptDetails(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class _Response(Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class JudgeClient:
    """A connection to the judge's endpoint, which all threads share."""

    def __init__(self, judge: Judge) -> None:
        url = judge.url or os.environ.get("OPENAI_BASE_URL")
        if not (url or _find_api_key(_OPENAI_URL)):
            remedy = "Give --judge-url, or set OPENAI_BASE_URL or OPENAI_API_KEY"
            raise InputError("the judge has no endpoint", remedy=remedy)
        self.url = (url or _OPENAI_URL).strip().rstrip("/")
        self.public_url = _strip_credentials(self.url)
        self._model = judge.model
        self._refused_options: set[str] = set()
        key = _find_api_key(self.url)
        base_url, _, query = self.url.partition("?")
        parameters = dict(parse_qsl(query))
        # Azure takes a key in a header of its own, and only an Entra token, a JWT, as a bearer's.
        is_azure_key = "api-version" in parameters and not (key or "").startswith("eyJ")
        self._client = openai.OpenAI(
            base_url=base_url.rstrip("/").removesuffix("/chat/completions"),
            api_key=key or "none",
            default_query=parameters,
            default_headers={"api-key": key} if key and is_azure_key else None,
            timeout=judge.timeout_s,
            max_retries=0,  # its own retries would repeat calls that timed out, which may be billed
        )
        self._max_busy_s = judge.timeout_s
        self._busy_since: float | None = None
        self._resume_at = 0.0
        self._closed = threading.Event()

    def close(self) -> None:
        """Close the connections, and wake any call that is waiting out a rate limit."""
        self._closed.set()
        self._client.close()

    def complete(
        self, messages: Messages, schema: Mapping[str, Any], prices: Mapping[str, Price]
    ) -> Completion:
        """Return the model's reply, which should fit this JSON Schema, or raise `JudgeError`."""
        try:
            body = self._send_with_backoff(messages, schema)
            response = msgspec.json.decode(body, type=_Response)
            usage = response.usage or _Usage()
            _require_whole_prompt(messages, usage.prompt_tokens)
            call = Span("", "", kind="model", model=self._model)
            call.input_tokens, call.output_tokens = usage.prompt_tokens, usage.completion_tokens
            call.cached_tokens = (usage.prompt_tokens_details or _PromptDetails()).cached_tokens
            call.cost_usd = price_call(call, prices)
            return Completion(response.choices[0].message.content, call)
        except openai.APIStatusError as error:
            status = error.status_code
            raise JudgeError(f"HTTP {status}{_HINTS_BY_STATUS.get(status, '')}") from None
        except openai.APITimeoutError:
            raise JudgeError("no reply in time") from None
        except openai.APIError:
            raise JudgeError("the endpoint cannot be reached") from None
        except (ValueError, msgspec.DecodeError, IndexError, RecursionError):
            raise JudgeError("the reply is not a chat completion with text") from None

    def _send_with_backoff(self, messages: Messages, schema: Mapping[str, Any]) -> bytes:
        """Send, pausing all threads while the endpoint is busy, for up to `timeout_s` in a row."""
        backoff_s = MIN_BACKOFF_S
        while not self._closed.wait(max(self._resume_at - time.monotonic(), 0)):
            try:
                body = self._send(messages, schema)
            except openai.APIStatusError as error:
                if error.status_code not in _BUSY_STATUSES or error.code == "insufficient_quota":
                    raise
                now = time.monotonic()
                since = self._busy_since = self._busy_since or now
                resume_at = now + max(_read_requested_wait_s(error), backoff_s)
                if resume_at > since + self._max_busy_s:
                    raise
                self._resume_at = max(self._resume_at, resume_at)
                backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)
            else:
                self._busy_since = None
                return body
        raise JudgeError("the evaluation was stopped")

    def _send(self, messages: Messages, schema: Mapping[str, Any]) -> bytes:
        """Send one request. If the temperature or the schema is refused, send it without that."""
        named = {"name": "reply", "strict": True, "schema": schema}
        wanted = {
            "temperature": 0,
            "response_format": {"type": "json_schema", "json_schema": named},
        }
        options = {
            name: value for name, value in wanted.items() if name not in self._refused_options
        }
        request: dict[str, Any] = {
            "model": self._model,
            "messages": messages,
            **options,
        }
        try:
            response = self._client.chat.completions.with_raw_response.create(**request)
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            if not (refused := {name for name in options if name in error.message}):
                raise
            self._refused_options.update(refused)
            return self._send(messages, schema)
        return response.http_response.content


def _read_requested_wait_s(error: openai.APIStatusError) -> float:
    headers = error.response.headers
    in_ms = headers.get("retry-after-ms", "")  # OpenAI's and Azure's, which is more exact
    return (
        int(in_ms[:9]) / 1000
        if in_ms.isdecimal()
        else parse_retry_after(headers.get("retry-after"))
    )


def _require_whole_prompt(messages: Messages, read: int | None) -> None:
    """Raise if the token count shows that the prompt was cut, as Ollama does without an error."""
    if not read:
        return
    sent = sum(len(_AT_LEAST_ONE_TOKEN.findall(each["content"])) for each in messages)
    # That is a lower bound, so it misses a slight cut. But a cut leaves a count near a power of
    # two: depending on Ollama's release, the context's size, one less, or half of it plus two.
    is_near_power_of_two = any((read + n).bit_count() == 1 for n in (0, 1, -2))
    is_full_context = read > MIN_CONTEXT_TOKENS and is_near_power_of_two
    if is_full_context or (sent > MIN_CONTEXT_TOKENS and read < sent):
        raise PromptCutError(
            "the endpoint cut the prompt short (give the model a longer context, "
            "in Ollama with OLLAMA_CONTEXT_LENGTH)"
        )


def _find_api_key(url: str) -> str | None:
    """Return the key for a URL. OpenAI's goes only where the user's other programs send it."""
    trusted_urls = (_OPENAI_URL, os.environ.get("OPENAI_BASE_URL", ""))
    is_trusted = _split_origin(url) in map(_split_origin, trusted_urls)
    return (is_trusted and os.environ.get("OPENAI_API_KEY")) or os.environ.get("SPANGATE_JUDGE_KEY")


def _split_origin(url: str) -> list[str]:
    return url.strip().lower().partition("?")[0].split("/")[:3]


def _strip_credentials(url: str) -> str:
    """Return the URL without its user and query, or raise `InputError` if it is not valid."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and url.isprintable()):
        remedy = "Write it as http://localhost:8080/v1"
        raise InputError("the judge's endpoint is not a valid http or https URL", remedy=remedy)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
