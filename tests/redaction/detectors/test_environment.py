"""The secrets in the process's environment."""

import json

import pytest

from spangate.redaction import PSEUDONYM, Redactor, has_pseudonym
from spangate.trajectory import Span
from tests.redaction.samples import chars


@pytest.mark.parametrize("secret", [chars(24), 'two words "quoted" 9', "back\\new-slash"])
def test_a_secret_of_the_environment_is_found_even_if_set_later(monkeypatch, secret):
    early = Redactor(key="one")
    assert early.text(f"got {secret}.") == f"got {secret}."
    monkeypatch.setenv("ACME_TOKEN", secret)
    assert PSEUDONYM.sub("@@", early.json(json.dumps(f"got {secret}."))) == '"got @@."'


def test_ordinary_values_of_the_environment_stay(monkeypatch):
    variables = {
        "POSTGRES_PASSWORD": "postgres",
        "TOKEN_FILE": "token-2.txt",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/app/key.json",
        "MAX_TOKENS": "10000000",
    }
    for name, value in {**variables, "DATABASE_URL": "mysql://app:Zx81-pass@db/shop"}.items():
        monkeypatch.setenv(name, value)
    own = Redactor(key="one")
    assert not has_pseudonym(own.text(" ".join(variables.values())))
    assert has_pseudonym(own.text("denied for Zx81-pass"))


@pytest.mark.parametrize("count", [1, 200])
def test_a_new_variable_counts_for_the_next_batch_of_spans(monkeypatch, count):
    early, secret = Redactor(key="one"), chars(24)
    monkeypatch.setenv("ACME_TOKEN", secret)
    spans = [Span("a" * 32, "b" * 16, output_json=json.dumps(secret)) for _ in range(count)]
    assert all(PSEUDONYM.fullmatch(span.output) for span in early.spans(spans))
