"""Replaces secrets and personal data with keyed pseudonyms, and truncates payloads to a tier.

Every span passes through `Redactor.span` (in `redactor`) before it is stored, sent or shown:

1. `prefilter` scans all of the span's text once. Most spans are clean, and skip steps 2 and 3.
2. `value_redactor` parses each payload and walks it, noting which keys and labels are sensitive.
3. `scanner` undoes the `encodings` of each string, and runs the `detectors` that may match it.
4. `known_secrets` remembers what was found, and replaces it wherever the run repeats it.
5. `keyed_hashing` gives each payload its digest, and `truncation` caps its size.

`serialization` comes before all this: it turns Python objects into JSON values.
"""

from spangate.redaction.config import get_default_redactor
from spangate.redaction.keyed_hashing import get_redaction_key
from spangate.redaction.redactor import Redactor
from spangate.redaction.replacement_markers import CUT_MARKER, PSEUDONYM, has_pseudonym
from spangate.redaction.serialization import serialize_payload, to_jsonable
from spangate.redaction.truncation import truncate_to_summary

__all__ = [
    "CUT_MARKER",
    "PSEUDONYM",
    "Redactor",
    "get_default_redactor",
    "get_redaction_key",
    "has_pseudonym",
    "serialize_payload",
    "to_jsonable",
    "truncate_to_summary",
]
