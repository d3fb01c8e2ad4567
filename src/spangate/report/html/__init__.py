"""The pages of `spangate report` and `spangate serve`: one set of views, saved or served."""

from spangate.report.html.report_file import write_report

__all__ = ["write_report"]
