"""`task.ask` inside a trial: passes a message to the user, and records both sides as steps."""

from __future__ import annotations

from collections.abc import Callable

from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.jsonutil import as_text, dump, parse
from spangate.redaction import to_jsonable
from spangate.runner.conversation_files import send_message
from spangate.runner.protocol import ExitFunction, ExitReport, TrialFolder, TrialJob
from spangate.stored_names import ASK
from spangate.trajectory import Span


def ask_user(
    job: TrialJob,
    folder: TrialFolder,
    add_step: Callable[[Span], None],
    exit_with: ExitFunction,
    message: object,
) -> str | None:
    """Return the user's reply, or None if the user is done. End the trial if its model fails."""
    said = dump(as_text(to_jsonable(message)))
    add_step(Span("", "", kind="message", name=ASK, output_json=said, dialect=NATIVE_DIALECT))
    if not job.has_user:
        return None
    reply = send_message(folder, parse(said))
    if reply.error:
        exit_with(ExitReport())
    if reply.text is not None:
        heard = dump(reply.text)
        add_step(Span("", "", kind="user", name="user", input_json=heard, dialect=NATIVE_DIALECT))
    return reply.text
