"""The HTML pages. `spangate report` saves them in one file, and `spangate serve` serves them."""

from spangate.report.html.report_file import write_report

__all__ = ["write_report"]
