"""`spangate view`: open the pages on any source in the browser."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import click

from spangate.cli import options, report_options
from spangate.errors import ExitCode


@click.command("view", short_help="Browse any runs, with whole payloads.")
@options.sources
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: a free one]")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@report_options.add_report_options
def command(sources: tuple[str, ...], port: int, no_browser: bool, **others: Any) -> int:
    """Grade the runs in SRC, and serve the report's pages on this machine until Ctrl-C.

    Nothing is imported or received, and no run or payload is left out.
    """
    import threading
    import webbrowser

    from spangate.report.html.report_sources import open_report_data
    from spangate.server.dashboard import Dashboard
    from spangate.server.listener import ListenAddress, build_http_server, listen

    address = ListenAddress("127.0.0.1", port, None, None)
    given = report_options.read_report_options(others)
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(listen(address))
        with options.progress("runs graded") as advance:
            opened = open_report_data(sources, full_payloads=True, progress=advance, **given)
            data = cleanup.enter_context(opened)
        server = build_http_server(Dashboard(lambda: 0, lambda: data).build_routes(), None)
        url = f"http://{address.format(listener.getsockname()[1])}/"
        click.echo(f"Serving the pages on {url} until Ctrl-C", err=True)
        if not no_browser:  # on a thread, as some browsers return only when they are closed
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.run([listener])
    return ExitCode.OK
