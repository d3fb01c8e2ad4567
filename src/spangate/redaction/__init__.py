"""Finds secrets and personal data, swaps them for pseudonyms, and cuts payloads to a tier."""

from spangate.redaction.config import get_default_redactor
from spangate.redaction.hashing import get_redaction_key
from spangate.redaction.markers import CUT_MARKER, PSEUDONYM, has_pseudonym
from spangate.redaction.redactor import Redactor
from spangate.redaction.serialization import to_jsonable
from spangate.redaction.truncation import truncate_to_summary

__all__ = [
    "CUT_MARKER",
    "PSEUDONYM",
    "Redactor",
    "get_default_redactor",
    "get_redaction_key",
    "has_pseudonym",
    "to_jsonable",
    "truncate_to_summary",
]
