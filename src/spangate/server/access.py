"""Access control: checks the token, and keeps other web sites away from the server."""

from __future__ import annotations

import base64
import hmac
import ipaddress
from http import HTTPStatus
from typing import Final

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spangate.otlp.receiver import JSON, RequestError, encode_failure, parse_media_type
from spangate.report.html.page_renderer import render_message_page

HEALTH_PATH: Final = "/healthz"  # the only path that needs no token
TOKEN_HINT: Final = "send the token as `Authorization: Bearer TOKEN`, or as a browser's password"

_PAGES: Final = {
    HTTPStatus.UNAUTHORIZED: (
        "This dashboard needs its token",
        "Reload the page, and give the token of `spangate serve` as the password. "
        "The user name does not matter.",
    ),
    HTTPStatus.NOT_FOUND: ("There is no page at this address", "Check the link."),
}
_SECURITY_HEADERS: Final = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class AccessMiddleware:
    """Rejects a request before its body is read, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one request."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _SECURITY_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        headers = Headers(scope=scope)
        error = self._check_access(scope, headers)
        app = build_error_response(error, headers) if error else self._app
        await app(scope, receive, send_with_headers)

    def _check_access(self, scope: Scope, headers: Headers) -> RequestError | None:
        if _is_cross_site(scope["method"], headers):
            return RequestError(HTTPStatus.FORBIDDEN, "cross-origin requests are not allowed")
        if self._token is None:
            # DNS rebinding: to a browser, a site that points its name at 127.0.0.1 is our origin.
            if not is_loopback(_strip_port(headers.get("host", "localhost"))):
                problem = "only localhost is served without a token"
                return RequestError(HTTPStatus.FORBIDDEN, problem)
        elif scope["path"] != HEALTH_PATH and not has_token(
            headers.get("authorization", ""), self._token
        ):
            return RequestError(HTTPStatus.UNAUTHORIZED, TOKEN_HINT)
        return None


def is_loopback(host: str) -> bool:
    """Return whether a host is a loopback address or `localhost`.

    Names are not resolved, because whoever owns a name decides what it resolves to.
    """
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


def has_token(authorization: str, token: str) -> bool:
    """Return whether an Authorization header holds the token.

    It may be a bearer token or, since a browser can send that, the password of any user.
    """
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


def build_error_response(error: RequestError, request_headers: Headers) -> Response:
    """Return a page for a browser, and else OTLP's error in the media type of the request."""
    if "text/html" in request_headers.get("accept", ""):
        title, text = _PAGES.get(error.status, ("This request is not allowed", f"{error}."))
        response: Response = HTMLResponse(render_message_page(title, text), error.status)
    else:
        media_type = parse_media_type(request_headers.get("content-type", "")) or JSON
        response = Response(
            encode_failure(error, media_type), error.status, error.headers, media_type
        )
    if error.status is HTTPStatus.UNAUTHORIZED:
        # Unlike a cookie, a browser sends this password to no other port of the host.
        response.headers.append("WWW-Authenticate", 'Basic realm="spangate", charset="UTF-8"')
        response.headers.append("WWW-Authenticate", 'Bearer realm="spangate"')
    return response


def _is_cross_site(method: str, headers: Headers) -> bool:
    """Return whether another site's page made this request. Following a link does not count."""
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site == "same-origin":  # this holds even where a proxy has rewritten Host
        return False
    if origin is not None and origin.partition("://")[2] != headers.get("host"):
        return True
    follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return site not in (None, "none") and not follows_link


def _strip_port(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return name if colon and port.isdecimal() else host
