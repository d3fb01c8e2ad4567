"""The routes that take an end user's feedback and a reviewer's verdict, as JSON."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Annotated, Final, TypeVar

import msgspec
from msgspec import Meta, Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from spangate.analysis.reviews import MAX_NOTE_CHARS, build_review_span
from spangate.errors import InputError
from spangate.jsonutil import dump
from spangate.otlp.receiver import JSON, Ingester, RequestError, parse_media_type
from spangate.server.access import build_error_response
from spangate.server.live_grader import LiveGrader
from spangate.server.otlp_endpoints import read_body
from spangate.tracing.feedback import RATING_FORMS, build_feedback, read_rating

T = TypeVar("T")

MAX_REQUEST_BYTES: Final = 2**20

# Any other id may be the whole id of a run that is yet to arrive.
_START_OF_ID: Final = re.compile(r"(?=.*[a-f])[0-9a-f]{8,31}")

_Id = Annotated[str, Meta(pattern=r"\S", max_length=512)]
_Prose = Annotated[str, Meta(max_length=MAX_NOTE_CHARS)]


class _FeedbackRequest(Struct, forbid_unknown_fields=True):
    run_id: _Id | None = None
    trace_id: _Id | None = None
    rating: bool | float | None = None
    comment: _Prose | None = None
    undone: bool | None = None

    def __post_init__(self) -> None:
        if (self.run_id is None) == (self.trace_id is None):
            raise ValueError("give either `run_id` or `trace_id`")
        if self.rating is None and self.undone is None and not self.comment:
            raise ValueError("give a `rating`, a `comment` or `undone`")
        if self.rating is not None and read_rating(self.rating) is None:
            raise ValueError(RATING_FORMS)


class _ReviewRequest(Struct, forbid_unknown_fields=True):
    run_id: _Id
    passed: bool
    step: int | None = None
    note: _Prose | None = None


@dataclass(frozen=True)
class FeedbackEndpoints:
    """Stores feedback and reviews, and answers once they are on disk."""

    ingester: Ingester
    live: LiveGrader

    def build_routes(self) -> list[Route]:
        """Return the routes. `AccessMiddleware` checks their token and origin."""
        handlers = {"/v1/feedback": self._store_feedback, "/v1/reviews": self._store_review}
        return [
            Route(path, partial(self._answer, store), methods=["POST"])
            for path, store in handlers.items()
        ]

    async def _answer(self, store: Callable[[bytes], str], request: Request) -> Response:
        try:
            if parse_media_type(request.headers.get("content-type", "")) != JSON:
                raise RequestError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"send {JSON}")
            with ExitStack() as reservations:
                body = await read_body(request, self.ingester, reservations, MAX_REQUEST_BYTES)
                return JSONResponse({"run_id": await run_in_threadpool(store, body)})
        except InputError as error:
            refusal = RequestError(HTTPStatus.BAD_REQUEST, str(error))
        except RequestError as error:
            refusal = error
        return build_error_response(refusal, request.headers)

    def _store_feedback(self, body: bytes) -> str:
        given = _decode(body, _FeedbackRequest)
        span, attributes = build_feedback(read_rating(given.rating), given.comment, given.undone)
        span.trace_id, span.span_id = os.urandom(16).hex(), os.urandom(8).hex()
        span.run_id = (given.run_id or given.trace_id or "").strip()
        if _START_OF_ID.fullmatch(span.run_id) and (run := self.live.find_run(span.run_id)):
            span.run_id = run.run_id
        span.start_ns = span.end_ns = time.time_ns()
        span.attributes_json = dump(attributes)
        self.ingester.store([span], is_redacted=False)
        return span.run_id

    def _store_review(self, body: bytes) -> str:
        given = _decode(body, _ReviewRequest)
        if (run := self.live.find_run(given.run_id)) is None:
            raise RequestError(HTTPStatus.NOT_FOUND, "no run has this id")
        span = build_review_span(run, given.passed, given.step, given.note)
        self.ingester.store([span], is_redacted=True)
        return run.run_id


def _decode(body: bytes, request_type: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=request_type)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the request is not valid: {str(error)[:200]}") from None
