"""The project's redaction settings."""

import pytest

from spangate.errors import InputError
from spangate.redaction import get_default_redactor
from spangate.settings import load_project_settings


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    get_default_redactor.cache_clear()
    yield tmp_path / "pyproject.toml"
    get_default_redactor.cache_clear()


def test_patterns_and_exempt_fields_come_from_the_nearest_project(project):
    project.write_bytes(
        b"\xef\xbb\xbf[tool.spangate.redaction]\r\n"
        b"exempt = ['support']\r\npatterns.ticket = 'zq-\\d{8}'\r\n"
    )
    redacted = get_default_redactor().value({"support": "help@example.com", "note": "zq-40417788"})
    assert redacted["support"] == "help@example.com"
    assert redacted["note"].startswith("<ticket:")


def test_patterns_of_every_level_apply(project):
    table = "[tool.spangate.redaction]\n"
    project.write_text(table + "patterns.ticket = 'zq-\\d{8}'\nexempt = ['support']")
    nearer = project.parent / "src" / project.name
    nearer.write_text("[project]\ndependencies = ['spangate']")
    assert get_default_redactor().text("zq-40417788").startswith("<ticket:")
    nearer.write_text(table + "patterns.ticket = 'yy-\\d{4}'")
    get_default_redactor.cache_clear()
    given = {"far": "zq-40417788", "near": "yy-4041", "support": "help@example.com"}
    assert all(text.startswith("<") for text in get_default_redactor().value(given).values())


def test_a_project_that_does_not_mention_us_has_no_settings(project):
    project.write_text("[not even TOML")
    assert load_project_settings() == {}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[tool.spangate\n", "line 1"),
        ("[tool]\nspangate = 1", "not a table"),
        ("[tool.spangate.redaction]\npattern = {}", "unknown field `pattern`"),
        ("[tool.spangate.redaction]\nexempt = 'a'", "exempt"),
        ("[tool.spangate.redaction]\npatterns.a = '(?<=x)y'", "RE2"),
    ],
)
def test_bad_settings_name_the_file_and_the_cause(project, text, problem):
    project.write_text(text)
    with pytest.raises(InputError, match=problem) as raised:
        get_default_redactor()
    assert str(project) in str(raised.value)
