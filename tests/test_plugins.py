"""Readers and dialects that are installed as a package would install them."""

import gzip
import json
import os
import re
import subprocess
import sys
import textwrap

import pytest

from spangate.store import Store
from tests.readers.samples import RESULTS, TRACE, lines, otlp_span, request, save
from tests.server.running import eventually, serving
from tests.support import ROOT, cli, cli_json

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3
LOG = {
    "acme_version": 1,
    "task": "fix-login",
    "prompt": f"Log in with {SECRET}.",
    "solved": False,
    "commands": [{"line": f"login {SECRET}", "stdout": f"bad token {SECRET}", "exit": 1}],
}
ATTRIBUTES = {"acme.tool": "search", "acme.args": json.dumps({"q": SECRET}), "acme.note": SECRET}
PAIRS = [{"key": key, "value": {"stringValue": value}} for key, value in ATTRIBUTES.items()]
TOOL = [{"key": "gen_ai.operation.name", "value": {"stringValue": "execute_tool"}}]
REQUEST = request(otlp_span(attributes=PAIRS))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install a module, whose class `Acme*` is an entry point, for the processes that follow."""

    def install(group, code):
        (site := tmp_path / "site").mkdir()
        (site / "acme_spangate.py").write_text("import spangate\n" + textwrap.dedent(code))
        (info := site / "acme_spangate-1.0.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-spangate\nVersion: 1.0\n")
        name = f"Acme{group[:-1].title()}"
        (info / "entry_points.txt").write_text(f"[spangate.{group}]\nacme = acme_spangate:{name}\n")
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    return install


def test_an_installed_score_applies_to_every_run(install, tmp_path):
    install("scores", "@spangate.score(max=0)\ndef AcmeScore(run): return len(run.tool_calls)")
    (card,) = cli_json("eval", save(tmp_path, request(otlp_span(attributes=TOOL))))["runs"]
    assert (card["scores"], card["passed"]) == ({"acme": 1}, False)


def example_from(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    (code,) = (c for c in re.findall(r"```python\n(.*?)```", text, re.DOTALL) if "class Acme" in c)
    return code


def import_spans(path, tmp_path):
    done = cli("import", path, "--into", tmp_path / "store")
    assert done.returncode == 0, done.stderr
    return sorted(Store(tmp_path / "store").spans(), key=lambda span: span.sequence or 0)


def run_python(code, *args):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True)


def assert_clear_error(done, pattern):
    assert done.returncode == 3, done.stderr
    assert re.search(pattern, done.stderr), done.stderr
    assert "Traceback" not in done.stderr
    assert SECRET not in done.stderr


def assert_is_redacted_search(span):
    assert (span.kind, span.name, span.dialect) == ("tool", "search", "acme")
    assert "<api_key:" in span.input["q"]
    assert "<api_key:" in span.attributes["acme.note"]


def test_the_reader_in_the_docs(install, tmp_path):
    path = save(tmp_path, lines([LOG]) + '{"acme_ver')
    assert cli("eval", path).returncode == 3
    install("readers", example_from("formats.md"))
    root, call = spans = import_spans(path, tmp_path)
    assert (root.case_id, root.dialect) == ("fix-login", "acme")
    assert (call.name, call.ok) == ("shell", False)
    assert "<api_key:" in call.input["command"]
    assert SECRET not in repr(spans)
    assert "Acme logs" in cli("eval", save(tmp_path, {"other": 1})).stderr


def test_a_reader_of_text_with_messages_a_sub_agent_and_a_linked_file(install, tmp_path):
    install(
        "readers",
        """
        from pathlib import Path

        class AcmeReader(spangate.Reader):
            title = "Acme text"

            def matches_file(self, file):
                return file.head.startswith(b"ACME")

            def find_linked_files(self, file):
                return [Path(file.name).with_name("helper.txt")] if b"@" in file.head else []

            def read(self, file):
                _, question, answer = file.read_all().decode().splitlines()
                run = spangate.RunBuilder("acme", [question, answer])
                run.add_messages([{"role": "user", "content": question}], file)
                helper = run.start_conversation(run.add_step("agent", "helper"))
                helper.add({"role": "assistant", "content": "Looked it up."}, file)
                run.add_messages([{"role": "assistant", "content": answer}], file)
                yield run
        """,
    )
    (folder := tmp_path / "logs").mkdir()
    save(folder, gzip.compress(b"ACME\nAsk @helper\nDone\n"), "main.txt.gz")
    save(folder, "ACME\nLook\nFound\n", "helper.txt")
    root, *steps = import_spans(folder, tmp_path)
    assert [step.kind for step in steps] == ["user", "agent", "model", "model"]
    assert (root.input, root.output, steps[1].output) == ("Ask @helper", "Done", "Looked it up.")


def test_a_reader_of_spans_gets_the_dialects_and_normalized_ids(install, tmp_path):
    install(
        "readers",
        """
        class AcmeReader(spangate.Reader):
            title = "Acme spans"

            def matches_record(self, record):
                return "acme_id" in record.fields()

            def read(self, file):
                for span in (record.value() for record in file.records()):
                    yield spangate.RawSpan(span["acme_id"], "A1", "", "pay", 1, 2, span["tags"])
        """,
    )
    tags = {"gen_ai.tool.name": "pay", "note": SECRET}
    (span,) = import_spans(save(tmp_path, {"acme_id": TRACE.upper(), "tags": tags}), tmp_path)
    assert (span.trace_id, span.span_id, span.parent_id) == (TRACE, "00000000000000a1", None)
    assert span.kind == "tool"
    assert SECRET not in repr(span)


def test_a_reader_works_in_worker_processes(install, tmp_path):
    record_process = "            run.describe({'pid': __import__('os').getpid()})\n"
    before_yield, yield_line, _ = example_from("formats.md").partition("            yield run\n")
    install("readers", before_yield + record_process + yield_line)
    paths = [save(tmp_path, {**LOG, "task": f"task-{n}"}, f"{n}.json") for n in range(6)]
    done = run_python(
        """
        import os, sys
        from spangate.parallel.pool import ProcessPool
        from spangate.sources.trace_files import FileRange

        def read(path):
            root, call = FileRange(path).read_spans()
            return root.case_id, root.attributes["pid"]

        with ProcessPool(2) as pool:
            assert pool.start_for(1e9, 6)
            for case_id, pid in sorted(pool.map(read, sys.argv[1:])):
                print(case_id, pid != os.getpid())
        """,
        *paths,
    )
    assert done.stdout.splitlines() == [f"task-{n} True" for n in range(6)], done.stderr


READER = """
class AcmeReader(spangate.Reader):
    title = "Acme logs"
    def matches_record(self, record):
        return True
    def read(self, file):
        log = next(file.records()).value()
        run = spangate.RunBuilder("acme", log)
"""


@pytest.mark.parametrize(
    ("code", "pattern"),
    [
        ("import absent", "cannot load `acme_spangate:AcmeReader`.*No module named 'absent'"),
        ("AcmeReader = len", "`acme` in spangate.readers is not a subclass of spangate.Reader"),
        ("class AcmeReader(spangate.Reader): pass", "AcmeReader must set `title`"),
        (READER.replace("return True", "return 1 / 0"), r"ZeroDivisionError at .*\.py:6"),
        (READER + "        yield {}[log['prompt']]", r"logs.*AcmeReader raised KeyError at .*:10"),
        (READER + "        yield log", "AcmeReader yielded an invalid dict"),
        (READER + "        run.add_step('tol', 'x'); yield run", r"invalid RunBuilder.*\$\.kind"),
        (READER + "        yield spangate.RawSpan('x', '1', None, '', 1, 2, {})", "a trace id is"),
        (READER + "        raise file.error('too old')", r"logs.*: too old"),
    ],
    ids=range(9),
)
def test_a_broken_reader_gives_a_clear_error(install, tmp_path, code, pattern):
    install("readers", code)
    (folder := tmp_path / "logs").mkdir()
    save(folder, LOG, "log.txt")  # without a reader, a file like this is skipped
    assert_clear_error(cli("eval", folder), pattern)


def test_a_reader_leaves_other_formats_alone(install, tmp_path):
    path = save(tmp_path, lines(RESULTS))
    before = cli_json("eval", path)
    install("readers", example_from("formats.md"))
    assert cli_json("eval", path) == before


def test_the_dialect_in_the_docs_on_a_file(install, tmp_path):
    install("dialects", example_from("frameworks.md"))
    (span,) = import_spans(save(tmp_path, REQUEST), tmp_path)
    assert_is_redacted_search(span)


def test_the_dialect_in_the_docs_in_the_server(install, tmp_path):
    install("dialects", example_from("frameworks.md"))
    with serving(tmp_path) as server:
        body = json.dumps(REQUEST)
        assert server.ask("POST", "/v1/traces", body, Content_Type="application/json").status == 200
        (span,) = eventually(lambda: list(Store(server.store).spans()))
    assert_is_redacted_search(span)


SDK_SCRIPT = """
    import json, sys
    import spangate
    from opentelemetry import trace

    spangate.configure(sys.argv[1], otlp=False)
    trace.get_tracer("acme").start_span("search", attributes=json.loads(sys.argv[2])).end()
"""


def test_the_dialect_in_the_docs_in_the_sdk(install, tmp_path):
    install("dialects", example_from("frameworks.md"))
    done = run_python(SDK_SCRIPT, tmp_path / "store", json.dumps(ATTRIBUTES))
    assert done.returncode == 0, done.stderr
    (span,) = Store(tmp_path / "store").spans()
    assert_is_redacted_search(span)


CRASHING_DIALECT = """
class AcmeDialect(spangate.Dialect):
    name, markers = "acme", ("acme.tool",)
    def translate(self, raw, attributes):
        int(attributes["acme.note"])
"""


@pytest.mark.parametrize(
    ("code", "pattern"),
    [
        ("class AcmeDialect(spangate.Dialect): name = 'acme'", "AcmeDialect has no `markers`"),
        (CRASHING_DIALECT.replace('"acme.tool",', '"acme.tool"'), "`markers` .* type tuple"),
        (CRASHING_DIALECT, r"AcmeDialect raised ValueError at .*acme_spangate.py:6"),
    ],
    ids=range(3),
)
def test_a_broken_dialect_gives_a_clear_error(install, tmp_path, code, pattern):
    install("dialects", code)
    assert_clear_error(cli("eval", save(tmp_path, REQUEST)), pattern)


def test_a_dialect_that_cannot_load_stops_the_server_and_the_sdk_at_the_start(install, tmp_path):
    install("dialects", "import absent")
    done = cli("serve", tmp_path / "store", "--port", 0, "--grpc-port", 0, timeout=120)
    assert_clear_error(done, "cannot load `acme_spangate:AcmeDialect`")
    assert "PluginError: cannot load" in run_python(SDK_SCRIPT, tmp_path / "store", "{}").stderr


def test_the_server_rejects_only_the_span_that_a_dialect_crashes_on(install, tmp_path):
    install("dialects", CRASHING_DIALECT)
    body = json.dumps(request(otlp_span(1, attributes=PAIRS), otlp_span(2)))
    with serving(tmp_path) as server:
        reply = server.ask("POST", "/v1/traces", body, Content_Type="application/json")
        assert json.loads(reply.body)["partialSuccess"]["rejectedSpans"] == "1"
        assert [span.name for span in Store(server.store).spans()] == ["span 2"]
    assert "AcmeDialect raised ValueError" in server.log.read_text()
    assert SECRET not in server.log.read_text()
