"""`spangate import`: copy traces into a store."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import click

from spangate.cli import options as common
from spangate.report.display import escape_controls
from spangate.text import pluralize


@click.command("import")
@common.sources
@click.option(
    "--into",
    required=True,
    metavar="STORE",
    type=click.Path(),
    help="A folder or an s3:// URL. It is made if it is missing.",
)
@common.jobs
@common.output()
def command(sources: tuple[str, ...], into: str, jobs: int | None, output: str) -> int:
    """Copy traces into a store, redacted.

    The sources are never changed. Spans that the store holds already are skipped, and if any
    source cannot be read, nothing is stored.
    """
    from spangate.parallel import ProcessPool
    from spangate.sources.runs import no_runs_error
    from spangate.sources.source_set import stream_spans
    from spangate.store import Store
    from spangate.trajectory import Span

    read = 0

    def counted(spans: Iterator[Span]) -> Iterator[Span]:
        nonlocal read
        with common.progress("spans") as advance:
            for read, span in enumerate(spans, 1):
                if not read % 1000:
                    advance(1000)
                yield span

    with ProcessPool(jobs) as workers:
        spans = stream_spans(sources, workers)
        if (first := next(spans, None)) is None:
            raise no_runs_error(sources, "import")
        store = Store(into, create=True)
        added = store.add(counted(chain([first], spans)))
    if output == "json":
        common.print_json({"read": read, "added": added, "skipped": read - added})
    else:
        skipped = f"; {read - added:,} were there already" if read > added else ""
        place = escape_controls(str(store))
        common.print_lines([f"Stored {pluralize(added, 'span')} in {place}{skipped}."])
    return 0
