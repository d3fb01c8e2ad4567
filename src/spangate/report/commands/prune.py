"""What `prune` did, in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from spangate.report.display import table

if TYPE_CHECKING:
    from spangate.store.retention import PruneResult


def pruned_lines(done: PruneResult, dry_run: bool) -> list[str]:
    counts = {
        "spans erased": done.erased,
        "spans whose whole payloads are dropped": done.full_dropped,
        "spans whose summaries are dropped": done.summaries_dropped,
        "duplicate spans dropped": done.duplicates,
        f"files, down from {done.files_before:,}": (
            done.files_after if done.files_after < done.files_before else 0
        ),
    }
    rows = [(f"{amount:,}", what) for what, amount in counts.items() if amount]
    if not rows:
        return ["Nothing to prune."]
    heading = "Dry run: nothing was changed. A prune would give:" if dry_run else "Pruned:"
    return [heading, *table(rows, right=[0])]
