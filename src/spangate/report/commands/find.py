"""What `spangate find` prints. It never repeats the text, which may be a secret."""

from __future__ import annotations

from spangate.report.document import Document, Heading, Paragraph
from spangate.sources.text_search import FoundRun, TextSearch
from spangate.text import pluralize


def describe_search(search: TextSearch, remedy: str = "raise --limit") -> Document:
    """Return each run that was found with its excerpt, and what could not be searched."""
    count = pluralize(len(search.runs), "run")
    heading = f"The newest {count} with this text" if search.more else f"{count} with this text"
    notes = [f"There are more; {remedy} to see them."] if search.more else []
    return Document(
        Heading(heading if search.runs else "No run has this text"),
        [line for run in search.runs for line in _describe_run(run)],
        [Paragraph(note, wrap=True) for note in (*notes, *search.notes)],
    )


def _describe_run(run: FoundRun) -> tuple[Paragraph, Paragraph]:
    place = f"step {run.step}, {run.field}" if run.step else run.field
    return Paragraph(f"{run.run_id}  {place}", indent=1), Paragraph(run.excerpt, indent=2)
