"""Renders a page as HTML. The server asks for one page at a time, and a saved report for many."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec import Struct

from spangate.report.commands import gate
from spangate.report.html import charts, formatters, navigation
from spangate.report.html.navigation import FILTERED_VIEWS, PageAddress, PageLinks
from spangate.report.html.page_queries import ReportData, Selection, Timeline
from spangate.report.html.run_view import build_run_context
from spangate.report.html.views import VIEWS, list_views
from spangate.results.filters import TIME_FILTER
from spangate.rules.registry import RuleDoc, load_rules
from spangate.stored_names import EXIT_CODE


class HtmlPage(Struct, frozen=True):
    """The main content of a page, without the header and footer, and the links in it."""

    html: Markup
    links: PageLinks
    is_found: bool = True


class Site:
    """The pages on one `ReportData`, for the server or, if `is_saved`, for a file."""

    def __init__(self, data: ReportData, *, is_saved: bool = False) -> None:
        self.data, self.is_saved = data, is_saved
        self.link_prefix = "#/" if is_saved else "./"
        self.has_timeline: Callable[[str], bool] = lambda run_id: True

    @cached_property
    def views(self) -> list[str]:
        """The views that get a tab."""
        return list_views(self.data)

    @cached_property
    def rule_docs(self) -> dict[str, RuleDoc]:
        """The documentation of each rule, by code."""
        return {code: RuleDoc.from_rule(rule) for code, rule in load_rules(self.data.suite).items()}

    def render_view(self, address: PageAddress, selection: Selection) -> HtmlPage:
        """Return a page of one of `VIEWS`. `selection` holds the runs that pass its filters."""
        if address.view not in self.views:
            return self.render_not_found(address)
        if not (selection.list_runs() if address.view in FILTERED_VIEWS else self.data.table):
            return self.render("no-runs", address)
        context = VIEWS[address.view](self.data, selection, address)
        return self.render(address.view, address, selection=selection, **context)

    def render_run(self, address: PageAddress, timeline: Timeline) -> HtmlPage:
        """Return the page of one run."""
        return self.render("run", address, **build_run_context(self.data, timeline, address))

    def render_not_found(self, address: PageAddress) -> HtmlPage:
        """Return the page for a run or view that does not exist."""
        page = self.render("not-found", address)
        return HtmlPage(page.html, page.links, is_found=False)

    def render_document(
        self, address: PageAddress, page: HtmlPage, *, notes: Sequence[str] = (), bundle: str = ""
    ) -> str:
        """Return the whole HTML document around a page. `bundle` holds a file's other pages."""
        return self.render(
            "document",
            address,
            main=page.html,
            notes=[*self.data.notes, *notes],
            bundle=Markup(bundle),
            style=_read_asset("style.css"),
            script=_read_script(is_saved=self.is_saved),
            policy=build_content_security_policy(is_saved=self.is_saved),
        ).html

    def render(self, template: str, address: PageAddress, **context: Any) -> HtmlPage:
        """Render the template of this name."""
        links = PageLinks(address, self.link_prefix)
        context |= {"site": self, "data": self.data, "address": address, "links": links}
        html = _load_environment().get_template(f"{template}.html").render(context)
        return HtmlPage(Markup(html), links)


def render_message_page(title: str, text: str) -> str:
    """Return a document that says why there is no page, and holds no data."""
    template = _load_environment().get_template("message.html")
    policy = build_content_security_policy(is_saved=False)
    return template.render(title=title, text=text, style=_read_asset("style.css"), policy=policy)


@cache
def build_content_security_policy(*, is_saved: bool) -> str:
    """Return a policy that allows our style sheet and script, and a page to call its own server."""
    style, script = (
        b64encode(sha256(text.encode()).digest()).decode()
        for text in (_read_asset("style.css"), _read_script(is_saved=is_saved))
    )
    policy = (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return policy if is_saved else f"{policy}; connect-src 'self'"


def _read_script(*, is_saved: bool) -> Markup:
    own = "saved_report.js" if is_saved else "dashboard.js"
    return _read_asset("navigation.js") + _read_asset(own)


@cache
def _read_asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


@cache
def _load_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        charts=charts,
        fmt=formatters,
        gate_text=gate,
        navigation=navigation,
        EXIT_CODE=EXIT_CODE,
        TIME_FILTER=TIME_FILTER,
    )
    environment.filters.update(formatters.JINJA_FILTERS)
    return environment
