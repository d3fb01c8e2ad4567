"""Turns an address into HTML. The server asks for one page at a time, and the file for many."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from hashlib import sha256
from importlib.resources import files
from typing import Any, Final

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec import Struct

from spangate.report import display as terminal
from spangate.report.commands.explain import RuleExplanation as Explanation
from spangate.report.commands.explain import parse_explanation
from spangate.report.html import charts, views
from spangate.report.html import formatters as wording
from spangate.report.html.navigation import FILTERED, PageAddress, PageLinks
from spangate.report.html.report_data import ReportData
from spangate.report.html.run_view import build_run_context
from spangate.rules.registry import load_rules
from spangate.scoring.card import Card
from spangate.text import pluralize
from spangate.trajectory import Run

MOST_CHOICES: Final = 100  # of one filter


class HtmlPage(Struct, frozen=True):
    html: Markup
    links: PageLinks
    found: bool = True


class Site:
    def __init__(self, subject: ReportData, *, saved: bool = False) -> None:
        self.subject, self.saved = subject, saved
        self.prefix = "#/" if saved else "./"
        self.has_timeline: Callable[[str], bool] = lambda run_id: True
        # The file holds each run's row once, and its lists give the rows' numbers.
        self.rows: dict[str, tuple[int, Card]] = {}

    @cached_property
    def views(self) -> list[str]:
        return views.offered(self.subject)

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        return {name: each[:MOST_CHOICES] for name, each in self.subject.selector.choices.items()}

    @cached_property
    def known(self) -> set[str]:
        """The figures that some run has. Lists drop a column that would only say unknown."""
        cards, fields = self.subject.runs.cards, ("cost_usd", "duration_s", "start_ns")
        return {name for name in fields if any(getattr(card, name) is not None for card in cards)}

    @cached_property
    def explanations(self) -> dict[str, Explanation]:
        return {
            code: parse_explanation(rule) for code, rule in load_rules(self.subject.suite).items()
        }

    def row_number(self, card: Card) -> int:
        return self.rows.setdefault(card.run_id, (len(self.rows), card))[0]

    def page(self, address: PageAddress) -> HtmlPage:
        if address.view not in self.views:
            return self.absent(address)
        figures = self.subject.select(address.filters)
        if not figures.cards:
            return self.draw("nothing", address)
        context = views.VIEWS[address.view](self.subject, figures, address)
        return self.draw(address.view, address, figures=figures, **context)

    def run_page(self, address: PageAddress, card: Card, run: Run) -> HtmlPage:
        return self.draw("run", address, **build_run_context(self.subject, card, run, address))

    def absent(self, address: PageAddress) -> HtmlPage:
        return HtmlPage(
            self.draw("absent", address).html, PageLinks(address, self.prefix), found=False
        )

    def document(
        self, address: PageAddress, page: HtmlPage, *, notes: Sequence[str] = (), held: str = ""
    ) -> str:
        """A whole page. `held` is the file's other pages."""
        return self.draw(
            "document",
            address,
            main=page.html,
            notes=[*self.subject.notes, *notes],
            held=Markup(held),
            style=_asset("style.css"),
            script=_asset("script.js"),
            policy=content_policy(saved=self.saved),
        ).html

    def draw(self, template: str, address: PageAddress, **context: Any) -> HtmlPage:
        at = PageLinks(address, self.prefix)
        drawing = _environment().get_template(f"{template}.html")
        return HtmlPage(Markup(drawing.render(context, site=self, subject=self.subject, at=at)), at)


@cache
def content_policy(*, saved: bool) -> str:
    """Our one style sheet and one script, and no request but the live page's for itself."""
    style, script = (
        b64encode(sha256(_asset(name).encode()).digest()).decode()
        for name in ("style.css", "script.js")
    )
    policy = (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return policy if saved else f"{policy}; connect-src 'self'"


@cache
def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(charts=charts, say=wording, FILTERED=FILTERED)
    environment.filters.update(
        {name: getattr(wording, name) for name in wording.FILTERS},
        clip=terminal.clip,
        counted=pluralize,
    )
    return environment
