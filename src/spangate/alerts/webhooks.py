"""Posts an alert to a URL. The URL is a secret, so no message or repr shows any part of it."""

from __future__ import annotations

import base64
import hashlib
import html
import time
from http.client import HTTPException
from typing import Final
from urllib import request
from urllib.parse import SplitResult, quote, unquote, urlsplit

import msgspec

from spangate.alerts.conditions import Alert
from spangate.errors import InputError
from spangate.retry_after import parse_retry_after

_SLACK_HOSTS: Final = ("hooks.slack.com", "hooks.slack-gov.com")
_TIMEOUT_S: Final = 10
_RETRY_PAUSES_S: Final = (0.5, 1, 2)
_MAX_RETRY_AFTER_S: Final = 300
_MAX_SLACK_LINE_CHARS: Final = 1000


class DeliveryError(Exception):
    """A webhook could not be reached, or it rejected the alert."""

    def __init__(self, cause: str, retry_after_s: float = 0) -> None:
        super().__init__(f"the alert could not be delivered to the webhook ({cause})")
        self.retry_after_s = retry_after_s


class Webhook:
    """A URL that takes alerts.

    `body_format` is "json" or "slack". By default, Slack's own hosts get Slack's format.
    """

    def __init__(self, url: str, body_format: str | None = None) -> None:
        parts = _parse_url(url)
        login, _, host = parts.netloc.rpartition("@")
        self._url = parts._replace(netloc=host).geturl()
        self._is_slack = body_format == "slack" if body_format else parts.hostname in _SLACK_HOSTS
        self._headers = {"Content-Type": "application/json", "User-Agent": "spangate"}
        if login:
            credentials = base64.b64encode(unquote(login).encode()).decode()
            self._headers["Authorization"] = f"Basic {credentials}"
        self.id = _hash(self._url.encode())  # names its state file without revealing the URL

    def send(self, alert: Alert) -> None:
        """Post the alert once, and raise `DeliveryError` unless it is accepted."""
        content = _build_slack_message(alert) if self._is_slack else {"alerts": [alert]}
        body = msgspec.json.encode(content)
        headers = {**self._headers, "Idempotency-Key": _hash(body)}
        # No redirect handler: it would turn the POST into a GET, which then seems to succeed.
        opener = request.OpenerDirector()
        for handler in (request.ProxyHandler, request.HTTPHandler, request.HTTPSHandler):
            opener.add_handler(handler())
        try:
            reply = opener.open(request.Request(self._url, body, headers), timeout=_TIMEOUT_S)
        except (OSError, HTTPException, ValueError) as error:
            raise DeliveryError(type(getattr(error, "reason", error)).__name__) from None
        reply.close()
        if reply.status >= 300:
            retry_after_s = parse_retry_after(reply.headers.get("Retry-After"))
            raise DeliveryError(f"HTTP {reply.status}", min(retry_after_s, _MAX_RETRY_AFTER_S))

    def send_with_retries(self, alert: Alert) -> None:
        """Post the alert, with only a few short pauses, since someone waits for the command."""
        for pause_s in _RETRY_PAUSES_S:
            try:
                return self.send(alert)
            except DeliveryError as error:
                if error.retry_after_s > _TIMEOUT_S:
                    raise
                time.sleep(max(pause_s, error.retry_after_s))
        return self.send(alert)


def _parse_url(url: str) -> SplitResult:
    try:
        parts = urlsplit(quote(url.strip(), safe="%/:=&?~#+!$,;'@()*[]"))
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:  # raised out here, as the ValueError would quote the URL
        raise InputError("the webhook is not a valid URL", remedy="Start it with https://")
    return parts


def _build_slack_message(alert: Alert) -> dict[str, object]:
    """Return the body for Slack, with markup off: a tool's name must not ping or pose as a link."""
    lines = (f"spangate {alert.code}: {alert.message}", alert.advice, alert.format_examples())
    text = "\n".join(" ".join(line.split())[:_MAX_SLACK_LINE_CHARS] for line in lines)
    # Some Slack-compatible servers obey even a bare @channel.
    text = html.escape(text, quote=False).replace("@", "@\u200b")
    return {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False}


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
