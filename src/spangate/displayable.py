"""Lets a result show itself: as text to `print`, and as HTML or Markdown in a notebook."""

from __future__ import annotations


class Displayable:
    """A base for the results that `report.notebook` can describe."""

    __slots__ = ()

    def __str__(self) -> str:
        return self._render("text")

    def _repr_html_(self) -> str:
        return self._render("html")

    def _repr_markdown_(self) -> str:
        return self._render("markdown")

    def _render(self, output: str) -> str:
        # The one import from a higher layer: a notebook asks the value itself how it looks.
        from spangate.report.notebook import render_result

        return render_result(self, output)
