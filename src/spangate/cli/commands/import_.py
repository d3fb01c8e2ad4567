"""`spangate import`: copy traces into a store."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import click

from spangate.cli import options
from spangate.errors import ExitCode
from spangate.text import pluralize


@click.command("import")
@options.sources
@click.option(
    "--into",
    required=True,
    metavar="STORE",
    type=click.Path(),
    help="A folder or an s3:// URL. It is made if it is missing.",
)
@options.jobs
@options.output()
def command(sources: tuple[str, ...], into: str, jobs: int | None, output: str) -> int:
    """Copy traces into a store, redacted.

    The sources are never changed. Spans that the store holds already are skipped, and if any
    source cannot be read, nothing is stored.
    """
    from spangate.parallel import ProcessPool
    from spangate.report.document import Document, Paragraph
    from spangate.report.renderers import render
    from spangate.sources.source_set import no_runs_error, stream_spans
    from spangate.store import Store
    from spangate.trajectory import Span

    read = 0

    def count_read(spans: Iterator[Span]) -> Iterator[Span]:
        nonlocal read
        with options.progress("spans") as advance:
            for read, span in enumerate(spans, 1):
                if not read % 1000:
                    advance(1000)
                yield span

    with ProcessPool(jobs) as workers:
        spans = stream_spans(sources, workers)
        if (first := next(spans, None)) is None:
            raise no_runs_error(sources, "import")
        store = Store(into, create=True)
        added = store.add(count_read(chain([first], spans)))
    if output == "json":
        options.print_json({"read": read, "added": added, "skipped": read - added})
    else:
        skipped = f"; {read - added:,} were there already" if read > added else ""
        message = f"Stored {pluralize(added, 'span')} in {store}{skipped}."
        options.print_lines(render(Document(Paragraph(message))))
    return ExitCode.OK
