import dataclasses
import json
import threading

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spangate
from benchmarks.sdk.plants import plant_all, plants
from benchmarks.sdk.sink import StoreSink
from spangate.errors import InputError
from spangate.jsonutil import dump
from spangate.redaction import serialize_payload, to_jsonable


@spangate.tool
def echo(value):
    return value


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def nested(depth, width):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    "value",
    [
        [threading.Lock(), b"\xff", {1}],
        {(1, 2): 3, None: 4},
        nested(3000, 1),
        nested(40, 2),
        10**5000,
        Unprintable(),
        {"cut \ud83d": "cut \ud83d"},
    ],
    ids=range(7),
)
def test_no_value_disturbs_the_call_or_loses_the_span(stored, value):
    assert echo(value) is value
    assert stored["echo"].ok
    assert stored["echo"].output_json is not None


def test_a_cycle_is_marked_and_the_rest_kept(stored):
    plan = {"steps": [], "name": "plan"}
    plan["steps"].append(plan)
    echo(plan)
    assert stored["echo"].output == {"steps": ["<cycle>"], "name": "plan"}


def test_numbers_that_json_lacks_stay_recognisable(stored):
    class Score(pydantic.BaseModel):
        ratio: float

    echo([Score(ratio=float("inf"))])
    echo({"a": [float("nan")]})
    outputs = [json.loads(s.output_json, parse_constant=pytest.fail) for s in stored.all()]
    assert outputs == [[{"ratio": "inf"}], {"a": ["nan"]}]


def test_capture_consumes_nothing_and_comes_before_mutation(stored):
    @dataclasses.dataclass
    class Client:
        name: str
        _token: str

    @spangate.tool
    def change(items, numbers, client):
        items.append(2)
        return numbers

    assert list(change([1], iter([1, 2]), Client("a", "hidden"))) == [1, 2]
    assert stored["change"].input["items"] == [1]
    assert stored["change"].input["client"] == {"name": "a"}


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner)
            | st.dictionaries(st.text() | st.integers() | st.none() | st.binary(), inner)
        ),
    )
)
def test_the_quick_capture_writes_what_the_careful_one_does(value):
    assert serialize_payload(value)[1] == dump(to_jsonable(value))


def test_no_planted_secret_reaches_the_store_or_the_collector(store, collector):
    spangate.configure(store.folder, otlp=collector.listen().url)
    plant_all(spangate.tool)
    journal = StoreSink(store.folder).content()
    assert spangate.flush()
    assert len(store.all()) == len(collector.spans()) == 90
    content = journal + StoreSink(store.folder).content() + collector.content()
    assert [plant[:2] for plant in plants() if plant[-1].encode() in content] == []


def test_names_labels_and_events_are_redacted_too(store, collector):
    spangate.configure(store.folder, otlp=collector.listen().url, service_name="ann@example.com")
    secret = "ann@example.com"
    with spangate.run(secret, goal=secret, session=secret, tenant=secret) as run:
        with spangate.tool(secret, reads="to", tags=[secret], input={"to": secret}) as step:
            step.add_event(secret, {secret: secret})
            step.record_exception(ValueError(secret))
        run.mark(secret, note=secret)
        run.finish(secret)
    assert spangate.flush()
    assert len(collector.spans()) == 4
    assert b"ann@" not in StoreSink(store.folder).content() + collector.content()


def test_patterns_and_exemptions_add_to_the_projects(store, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        "[tool.spangate.redaction.patterns]\nlot = 'lot-[0-9]+'"
    )
    spangate.configure(store.folder, patterns={"ticket": "zq-[0-9]{8}"}, exempt=["support"])
    harmless = {"topic": "OAuth setup guide", "max_tokens": 64, "support": "help@example.com"}
    echo({"note": "use zq-40417788 on lot-55512", "password": "pw-demo", **harmless})
    span = store["echo"]
    assert harmless.items() <= span.output.items()
    assert not any(secret in span.output_json for secret in ("40417788", "55512", "pw-demo"))


def test_with_payloads_off_no_content_escapes_through_an_error(store, collector):
    spangate.configure(store.folder, otlp=collector.listen().url, payloads="meta")

    @spangate.tool
    def check(key):
        raise ValueError(f"rejected {key}")

    with pytest.raises(ValueError, match="zq-40417788"):
        check("zq-40417788")
    assert spangate.flush()
    assert b"40417788" not in StoreSink(store.folder).content() + collector.content()
    assert b"ValueError" in collector.content()
    assert store["check"].attributes["error.type"] == "ValueError"
    assert store["check"].input_digest


def test_the_whole_of_a_long_payload_goes_to_the_store_alone(store, collector):
    spangate.configure(store.folder, otlp=collector.listen().url)
    text = "word " * 5000 + "the very end"
    echo(text)
    assert spangate.flush()
    assert store["echo"].output == text
    assert len(collector.content()) < 6000


def test_a_wrong_tier_is_refused():
    with pytest.raises(InputError, match="export_payloads must be one of: meta, summary"):
        spangate.configure(export_payloads="full")
