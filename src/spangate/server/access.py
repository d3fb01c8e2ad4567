"""Who may ask: the token, and what keeps other web sites out."""

from __future__ import annotations

import base64
import hmac
import ipaddress
from http import HTTPStatus
from typing import Final

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spangate.otlp.receiver import JSON, RequestError, encode_failure, parse_media_type

OPEN_PATH: Final = "/healthz"
NO_TOKEN: Final = "send the token as `Authorization: Bearer TOKEN`, or as a browser's password"

_PRIVATE: Final = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def is_loopback(host: str) -> bool:
    """By its spelling alone. What another name resolves to is its owner's choice."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


def has_token(authorization: str, token: str) -> bool:
    """As a bearer token or, which a browser can do, as the password of any user."""
    scheme, _, credentials = authorization.strip().partition(" ")
    offered = credentials.strip().encode(errors="replace")
    if scheme.lower() == "basic":
        try:
            offered = base64.b64decode(offered).partition(b":")[2]
        except ValueError:
            return False
    elif scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(offered, token.encode())


def build_error_response(refusal: RequestError, headers: Headers) -> Response:
    media = parse_media_type(headers.get("content-type", "")) or JSON
    response = Response(encode_failure(refusal, media), refusal.status, refusal.headers, media)
    if refusal.status is HTTPStatus.UNAUTHORIZED:
        # Unlike a cookie, a browser sends this password to no other port of the host.
        response.headers.append("WWW-Authenticate", 'Basic realm="spangate", charset="UTF-8"')
        response.headers.append("WWW-Authenticate", 'Bearer realm="spangate"')
    return response


class AccessMiddleware:
    """Stands before every route, and refuses before a body is read."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_privately(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _PRIVATE.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers = Headers(scope=scope)
        refusal = self._objection(scope, headers)
        await (build_error_response(refusal, headers) if refusal else self._app)(
            scope, receive, send_privately
        )

    def _objection(self, scope: Scope, headers: Headers) -> RequestError | None:
        if _is_from_another_site(scope["method"], headers):
            return RequestError(HTTPStatus.FORBIDDEN, "pages of another origin have no access")
        if self._token is None:
            # A site that points its own name at 127.0.0.1 counts as our origin to a browser.
            if not is_loopback(_without_port(headers.get("host", "localhost"))):
                return RequestError(
                    HTTPStatus.FORBIDDEN, "only localhost is served without a token"
                )
        elif scope["path"] != OPEN_PATH and not has_token(
            headers.get("authorization", ""), self._token
        ):
            return RequestError(HTTPStatus.UNAUTHORIZED, NO_TOKEN)
        return None


def _is_from_another_site(method: str, headers: Headers) -> bool:
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site == "same-origin":  # even where a proxy has rewritten Host
        return False
    if origin is not None and origin.partition("://")[2] != headers.get("host"):
        return True
    follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return site not in (None, "none") and not follows_link


def _without_port(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return name if colon and port.isdecimal() else host
