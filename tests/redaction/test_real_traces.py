"""What redaction changes in recorded runs: every address, and nothing that is harmless."""

import gzip
import re
from collections import Counter

from spangate.jsonutil import iter_scalars, parse
from spangate.redaction import PSEUDONYM, Redactor
from tests.support import CAPTURES, public_data

redactor = Redactor(key="one")


def changes(text):
    """The kinds of pseudonym in a document, after checking that it lost its addresses."""
    redacted = redactor.json(text)
    assert "@example.com" not in redacted
    assert len(list(iter_scalars(parse(redacted)))) == len(list(iter_scalars(parse(text))))
    return Counter(pseudonym[1:-10] for pseudonym in PSEUDONYM.findall(redacted))


def test_only_addresses_change_in_airline_transcripts():
    text = gzip.decompress(public_data("tau-bench/gpt-4o-airline.json.gz").read_bytes()).decode()
    assert changes(text) == {"email": len(re.findall(r"\w@[a-z]+\.com", text))}


def test_only_addresses_change_in_the_captures():
    files = CAPTURES.glob("*/*.otlp.jsonl")
    lines = [line for file in files for line in file.read_text(encoding="utf-8").splitlines()]
    assert sum(map(changes, lines), Counter()) == {"email": "".join(lines).count("@example.com")}
