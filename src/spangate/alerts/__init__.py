"""Alerts on graded runs: the latest window compared with the baseline before it, per task type."""

from spangate.alerts.conditions import ALERT_CODES, Alert, AlertPolicy
from spangate.alerts.window import SlidingWindow, find_alerts

__all__ = ["ALERT_CODES", "Alert", "AlertPolicy", "SlidingWindow", "find_alerts"]
