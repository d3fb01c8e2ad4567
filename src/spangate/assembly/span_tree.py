"""Who is whose parent among some spans, with missing parents and cycles allowed for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from spangate.trajectory import Span


def span_sort_key(span: Span) -> tuple[int, int, int, int, str]:
    """Start time, then whatever breaks a tie. A later prompt has more tokens."""
    return (
        span.start_ns or 0,
        span.sequence or 0,
        span.end_ns or 0,
        span.input_tokens or 0,
        span.span_id,
    )


class SpanTree:
    """Spans are not hashable, so tables about them are keyed by `id(span)`.

    Most runs need only the tops, so the rest is worked out on demand.
    """

    __slots__ = ("_by_id", "_edge_list", "parent_ids", "spans", "tops")

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        self.parent_ids = {span.parent_id for span in spans}
        known = {span.span_id for span in spans}
        self._by_id: dict[tuple[str, str | None], Span] = {}
        self._edge_list: list[tuple[Span, Span]] | None = None
        self.tops = [span for span in spans if span.parent_id not in known]

    def lineage(self, span: Span) -> list[Span]:
        """The spans above this one, from the top."""
        by_id = self._by_id = self._by_id or {(s.trace_id, s.span_id): s for s in self.spans}
        above: dict[int, Span] = {}
        while (parent := by_id.get((span.trace_id, span.parent_id))) and id(parent) not in above:
            above[id(parent)] = span = parent
        return list(reversed(above.values()))

    def nearest(self, wanted: Callable[[Span], object]) -> dict[int, Span]:
        """For each span, parents first, the closest wanted one above it, if there is one."""
        found: dict[int, Span] = {}
        for parent, child in self._edges():
            if above := parent if wanted(parent) else found.get(id(parent)):
                found[id(child)] = above
        return found

    def outermost(self, wanted: Callable[[Span], object]) -> dict[int, Span]:
        """For each span, the highest wanted one among itself and those above it."""
        found = {id(top): top for top in self.tops if wanted(top)}
        for parent, child in self._edges():
            if above := found.get(id(parent)) or (child if wanted(child) else None):
                found[id(child)] = above
        return found

    def _edges(self) -> list[tuple[Span, Span]]:
        """Each parent and child, parents first. A cycle hangs from no top and is left out."""
        if self._edge_list is None:
            children = defaultdict(list)
            for span in self.spans:
                children[span.trace_id, span.parent_id].append(span)
            self._edge_list = []
            pending = list(self.tops)
            while pending:
                parent = pending.pop()
                if below := children.get((parent.trace_id, parent.span_id)):
                    self._edge_list += [(parent, child) for child in below]
                    pending += below
        return self._edge_list
