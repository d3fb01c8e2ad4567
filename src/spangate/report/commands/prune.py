"""What `spangate prune` prints."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spangate.report.document import Document, Heading, Table

if TYPE_CHECKING:
    from spangate.store.retention import PruneResult


def describe_prune(result: PruneResult, dry_run: bool) -> Document:
    """Return the counts of what a prune removed, or of what it would remove."""
    files_left = result.files_after if result.files_after < result.files_before else 0
    counts = {
        "spans erased": result.erased,
        "spans whose whole payloads are dropped": result.full_dropped,
        "spans whose summaries are dropped": result.summaries_dropped,
        "recordings of model replies dropped": result.recordings_dropped,
        "duplicate spans dropped": result.duplicates,
        f"files, down from {result.files_before:,}": files_left,
    }
    rows = [(f"{amount:,}", what) for what, amount in counts.items() if amount]
    if not rows:
        return Document(Heading("Nothing to prune."))
    title = "Dry run: nothing was changed. A prune would give:" if dry_run else "Pruned:"
    return Document([Heading(title), Table(None, rows, right=[0])])
