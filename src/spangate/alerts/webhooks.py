"""Sends an alert to a URL. The URL is a secret, so no message and no repr shows any of it."""

from __future__ import annotations

import base64
import hashlib
import html
import time
from http.client import HTTPException
from typing import Final
from urllib import request
from urllib.parse import quote, unquote, urlsplit

import msgspec

from spangate.alerts.conditions import Alert
from spangate.errors import InputError
from spangate.retry_after import parse_retry_after

_SLACK_HOSTS: Final = ("hooks.slack.com", "hooks.slack-gov.com")
_TIMEOUT_S: Final = 10
_LONGEST_WAIT_S: Final = 300
_LONGEST_LINE: Final = 1000
_PAUSES_S: Final = (0.5, 1, 2)


class DeliveryError(Exception):
    def __init__(self, cause: str, wait_s: float = 0) -> None:
        super().__init__(f"the webhook did not take the alert ({cause})")
        self.wait_s = wait_s  # as the other side asked


class Webhook:
    def __init__(self, url: str, style: str | None = None) -> None:
        """`style` is `json` or `slack`. Without one, Slack's own hosts get Slack's."""
        try:
            parts = urlsplit(quote(url.strip(), safe="%/:=&?~#+!$,;'@()*[]"))
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InputError("the webhook is no valid URL", remedy="Start it with https://")
        login, _, place = parts.netloc.rpartition("@")
        self._url = parts._replace(netloc=place).geturl()
        self._slack = style == "slack" or (style is None and parts.hostname in _SLACK_HOSTS)
        self._headers = {"Content-Type": "application/json", "User-Agent": "spangate"}
        if login:
            secret = base64.b64encode(unquote(login).encode()).decode()
            self._headers["Authorization"] = f"Basic {secret}"
        self.name = _digest(self._url.encode())

    def send(self, alert: Alert) -> None:
        """One attempt. Raises Undelivered."""
        body = msgspec.json.encode(
            build_slack_message(alert) if self._slack else {"alerts": [alert]}
        )
        headers = {**self._headers, "Idempotency-Key": _digest(body)}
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
            wait_s = min(parse_retry_after(reply.headers.get("Retry-After")), _LONGEST_WAIT_S)
            raise DeliveryError(f"HTTP {reply.status}", wait_s)

    def insist(self, alert: Alert) -> None:
        """A few attempts, for a command that someone waits for."""
        for pause_s in _PAUSES_S:
            try:
                return self.send(alert)
            except DeliveryError as error:
                if error.wait_s > _TIMEOUT_S:
                    raise
                time.sleep(max(pause_s, error.wait_s))
        return self.send(alert)


def build_slack_message(alert: Alert) -> dict[str, object]:
    """With all markup off: a tool's name must not ping a channel or pose as a link."""
    examples = f"Example runs: {', '.join(alert.run_ids[:3])}"
    lines = (f"spangate {alert.code}: {alert.message}", alert.advice, examples)
    text = "\n".join(" ".join(line.split())[:_LONGEST_LINE] for line in lines)
    # Servers that only imitate Slack obey a bare @channel.
    text = html.escape(text, quote=False).replace("@", "@\u200b")
    return {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
