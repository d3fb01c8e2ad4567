"""The order of spans, and who is whose parent. Parents may be missing, or form a cycle."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from spangate.trajectory import Span


def span_sort_key(span: Span) -> tuple[int, int, int, int, str]:
    """Return the start time, then whatever breaks a tie. A later prompt has more tokens."""
    return (
        span.start_ns or 0,
        span.sequence or 0,
        span.end_ns or 0,
        span.input_tokens or 0,
        span.span_id,
    )


class SpanTree:
    """The parent links among some spans.

    Spans are not hashable, so the tables that it returns are keyed by `id(span)`. Most runs need
    only the `tops`, so the rest is worked out on demand.
    """

    __slots__ = ("_by_id", "_edges", "parent_ids", "spans", "tops")

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        self.parent_ids = {span.parent_id for span in spans}
        span_ids = {span.span_id for span in spans}
        self.tops = [span for span in spans if span.parent_id not in span_ids]  # no parent here
        self._by_id: dict[tuple[str, str | None], Span] = {}
        self._edges: list[tuple[Span, Span]] | None = None

    def find_ancestors(self, span: Span) -> list[Span]:
        """Return the spans above this one, the highest first."""
        by_id = self._by_id = self._by_id or {(s.trace_id, s.span_id): s for s in self.spans}
        above: dict[int, Span] = {}
        while (parent := by_id.get((span.trace_id, span.parent_id))) and id(parent) not in above:
            above[id(parent)] = span = parent
        return list(reversed(above.values()))

    def find_nearest(self, matches: Callable[[Span], object]) -> dict[int, Span]:
        """Map each span to its closest ancestor that matches, if any. Parents come first."""
        found: dict[int, Span] = {}
        for parent, child in self._list_edges():
            if above := parent if matches(parent) else found.get(id(parent)):
                found[id(child)] = above
        return found

    def find_outermost(self, matches: Callable[[Span], object]) -> dict[int, Span]:
        """Map each span to the highest match among itself and its ancestors, if any."""
        found = {id(top): top for top in self.tops if matches(top)}
        for parent, child in self._list_edges():
            if above := found.get(id(parent)) or (child if matches(child) else None):
                found[id(child)] = above
        return found

    def _list_edges(self) -> list[tuple[Span, Span]]:
        """Return each parent and child, parents first. A cycle is below no top, and is left out."""
        if self._edges is None:
            children = defaultdict(list)
            for span in self.spans:
                children[span.trace_id, span.parent_id].append(span)
            self._edges = []
            pending = list(self.tops)
            while pending:
                parent = pending.pop()
                if below := children.get((parent.trace_id, parent.span_id)):
                    self._edges += [(parent, child) for child in below]
                    pending += below
        return self._edges
