"""Reading the OTEL_EXPORTER_OTLP_* variables."""

import pytest

from spangate.otlp.destination import find_destination


def set_variables(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(value))


@pytest.mark.parametrize(
    ("variables", "url", "grpc", "timeout_s"),
    [
        ({"ENDPOINT": "http://h:4318"}, "http://h:4318/v1/traces", False, 10),
        (
            {"ENDPOINT": "http://h:4318/v1/traces", "TIMEOUT": 5},
            "http://h:4318/v1/traces",
            False,
            5,
        ),
        ({"TRACES_ENDPOINT": "https://h/in", "TIMEOUT": 2500}, "https://h/in", False, 2.5),
        ({"ENDPOINT": "http://h:4317"}, "http://h:4317", True, 10),
        ({"ENDPOINT": "h:9", "PROTOCOL": "GRPC", "INSECURE": "True"}, "http://h:9", True, 10),
        ({"ENDPOINT": "dns:///h:4317"}, "https://h:4317", True, 10),
        ({"ENDPOINT": "unix:///run/otlp.sock"}, "unix:///run/otlp.sock", True, 10),
    ],
)
def test_how_an_endpoint_is_read(monkeypatch, variables, url, grpc, timeout_s):
    set_variables(monkeypatch, **variables)
    found = find_destination(None)
    assert (found.url, found.grpc, found.timeout_s) == (url, grpc, timeout_s)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("COMPRESSION", "zstd"),
        ("TIMEOUT", "10s"),
        ("TIMEOUT", "nan"),
        ("TIMEOUT", "-5"),
        ("PROTOCOL", "http"),
        ("INSECURE", "1"),
        ("TRACES_ENDPOINT", "ftp://me:hunter2@h"),
        ("TRACES_ENDPOINT", "http://h:port"),
        ("HEADERS", "Bearer hunter2"),
        ("HEADERS", "key=hunter2%0D%0Aother: 1"),
    ],
)
def test_an_invalid_value_is_ignored_with_a_warning(monkeypatch, caplog, name, value):
    set_variables(monkeypatch, ENDPOINT="127.0.0.1:4318")
    without = find_destination(None)
    set_variables(monkeypatch, **{name: value})
    assert find_destination(None) == without
    assert "Ignoring" in caplog.text
    assert "hunter2" not in caplog.text


def test_an_invalid_setting_for_traces_falls_back_to_the_general_one(monkeypatch):
    set_variables(monkeypatch, ENDPOINT="http://h", COMPRESSION="GZip", TRACES_COMPRESSION="zstd")
    assert find_destination(None).compression == "gzip"


@pytest.mark.parametrize(
    ("exporters", "sends", "warns"),
    [
        ("", True, False),
        ("console, OTLP", True, False),
        ("otlp_proto_http", True, False),
        ("otpl", True, True),
        ("console", False, False),
        ("NONE", False, False),
        ("zipkin,otpl", False, True),
    ],
)
def test_only_the_otlp_exporter_sends(monkeypatch, caplog, exporters, sends, warns):
    set_variables(monkeypatch, ENDPOINT="http://127.0.0.1:4318")
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporters)
    assert (find_destination(None) is not None, bool(caplog.text)) == (sends, warns)
    assert find_destination("http://127.0.0.1:4318")
