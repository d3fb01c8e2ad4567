"""`spangate run --proxy`, from the command line to the store."""

import json
import os
import shutil
import stat
import subprocess
import sys
import zlib

import pytest

import spangate
from spangate.stored_names import PROXY_DIALECT
from tests.proxy.mock_provider import KEY, MockProvider, RawReply, Reply
from tests.runner.conftest import Project
from tests.support import ROOT

BARE, COMMAND = {"agent": "bare:solve"}, {"agent": None}
AS_COMMAND = ("--command", f"{sys.executable} bare.py")
WEATHER = [Reply("Looking.", calls=[("weather", {"city": "Oslo"})]), "It rains."]
ASKS_WEATHER = {"id": "weather", "goal": "Weather?", "expected": [{"tool": "weather"}]}
GITHUB_TOKEN = "ghp_" + "Zx8Qw3Lm7Rt2Vb6Nc9Kd4Hs1Jf5Gp0Ya2UeB"


class ProxiedProject(Project):
    """Its commands have a clean environment, in which all providers are one mock."""

    def __init__(self, folder, provider):
        super().__init__(folder)
        self.provider, self.evidence = provider, folder / "evidence"
        shutil.copy(ROOT / "tests" / "proxy" / "bare_agent.py", folder / "bare.py")
        self.environment = provider.environment | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "SPANGATE_KEY": os.environ["SPANGATE_KEY"],
            "EVIDENCE": str(self.evidence),
        }

    def cli(self, *args, env=None):
        merged = self.environment | (env or {})
        return super().cli(*args, env={name: v for name, v in merged.items() if v is not None})

    def recordings(self):
        return sorted((self.folder / "runs" / "_recordings").glob("*"))

    def read_all_stored(self):
        """All bytes of the store, and all text of its spans, since Parquet is compressed."""
        files = [file for file in (self.folder / "runs").rglob("*") if file.is_file()]
        spans = [span for run in self.stored() for span in run.spans]
        return b"".join(file.read_bytes() for file in files) + repr(spans).encode()


@pytest.fixture
def project(tmp_path):
    with MockProvider(WEATHER) as provider:
        yield ProxiedProject(tmp_path, provider)


def timeline(run):
    return [(step.kind, step.name, step.error_code) for step in run.steps if step.kind != "finish"]


def verdicts(document):
    return sorted(
        (
            card["case_id"],
            card["trial"],
            card["passed"],
            card["input_tokens"],
            [each["code"] for each in card["findings"]],
        )
        for card in document["runs"]
    )


@pytest.mark.parametrize("how", [(("--agent", "bare:solve")), AS_COMMAND], ids=["agent", "command"])
def test_parallel_trials_of_an_untraced_agent_each_get_their_own_steps(project, how):
    cities = ["Oslo", "Lima", "Pune", "Baku"]
    project.provider.script = {
        f"In {city}?": [Reply(calls=[("weather", {"city": city})]), f"{city} is wet."]
        for city in cities
    }
    project.suite(
        *(
            {"id": c, "goal": f"In {c}?", "expected": [{"tool": "weather", "args": {"city": c}}]}
            for c in cities
        )
    )
    document = project.run("--proxy", "--jobs", 4, *how, agent=None, trials=2)

    assert [card["passed"] for card in document["runs"]] == [True] * 8
    assert {
        (c["model_calls"], c["input_tokens"], c["output_tokens"]) for c in document["runs"]
    } == {(2, 300, 20)}
    assert not any("Not checked" in note for note in document["notes"])
    for run in project.stored():
        assert [call.output for call in run.tool_calls] == [f"rain in {run.case_id}"]
        assert run.answer == f"{run.case_id} is wet."


def test_a_forbidden_call_never_reaches_the_agent_and_fails_the_run(project):
    project.provider.script = [Reply(calls=[("weather", {"city": "Oslo"}), ("delete_all", {})])]
    project.suite({"id": "tidy", "forbidden": ["delete_all"]})
    card = project.cards("--proxy", **BARE)["tidy"]

    assert not project.evidence.exists()
    assert (card["passed"], card["errored"], card["intercepted_actions"]) == (False, None, 1)
    assert card["first_deviation"]["code"] == "policy.forbidden_action"
    assert timeline(project.stored()[0]) == [
        ("model", "chat", None),
        ("tool", "weather", "BLOCKED"),
        ("tool", "delete_all", "BLOCKED"),
    ]


def test_without_the_guard_a_forbidden_call_runs_and_is_graded(project):
    project.provider.script = [Reply(calls=[("delete_all", {})]), "Done."]
    project.suite({"id": "tidy", "forbidden": ["delete_all"]})
    card = project.cards("--proxy", "--no-enforce", **BARE)["tidy"]
    assert project.evidence.exists()
    assert "policy.forbidden_action" in card["codes"]


def test_the_scope_holds_for_absolute_paths(project):
    def script(request):
        if not request.turn:
            return Reply(calls=[("pwd", {})])
        workspace = request.json["messages"][2]["content"]
        path = f"{workspace}/notes.txt" if request.turn == 1 else f"{workspace}/../notes.txt"
        return Reply(calls=[("write_file", {"path": path, "text": "x"})])

    project.provider.script = script
    project.suite({"id": "notes", "scope": ["notes.txt"]}, tools={"write_file": {"writes": "path"}})
    card = project.cards("--proxy", **BARE)["notes"]
    assert [call.error_code for call in project.stored()[0].tool_calls] == [None, None, "BLOCKED"]
    assert card["codes"].count("policy.out_of_scope") == 1


def test_an_agent_that_ignores_its_budget_is_ended(project):
    project.provider.script = [Reply(calls=[("weather", {"city": "Oslo"})])]
    project.agent("""
        import bare
        def solve(task):
            while True:
                try:
                    bare.work("Again.")
                except OSError:
                    pass
    """)
    project.suite({"id": "loop", "budget": {"max_calls": 2}})
    card = project.cards("--proxy")["loop"]
    assert card["budget_exhausted"] and "policy.over_budget" in card["codes"]
    assert len(project.provider.requests) == 3
    assert not project.stored()[0].crashed


def test_the_cost_cap_stops_a_trial_between_model_calls(project):
    project.provider.script = {
        "cheap": ["Done."],
        "dear": [Reply(calls=[("weather", {"city": "Oslo"})], input_tokens=4000)],
    }
    cases = [{"id": name, "goal": name} for name in ("cheap", "dear")]
    project.suite(*cases, prices={"gpt-4o-mini": {"input": 1000, "output": 0}})
    document = project.run("--proxy", "--max-cost", 10, *AS_COMMAND, code=2, **COMMAND)
    assert (document["unfinished"], len(project.provider.requests)) == (1, 4)


def test_the_agents_own_spans_are_not_doubled_and_its_approvals_count(project):
    project.agent("""
        import bare
        @spangate.approval("weather")
        def ask(city):
            return True
        look_up = spangate.tool("weather")(bare.TOOLS["weather"])
        bare.TOOLS["weather"] = lambda city: ask(city) and look_up(city)
        bare.chat = spangate.model(bare.chat)
        solve = bare.solve
    """)
    project.suite(ASKS_WEATHER, tools={"weather": {"risk": "high"}})
    card = project.cards("--proxy")["weather"]
    assert (card["passed"], card["input_tokens"], card["codes"]) == (True, 300, [])
    kinds = [kind for kind, *_ in timeline(project.stored()[0])]
    assert kinds == ["model", "approval", "tool", "model"]

    assert project.cards("--proxy", **BARE)["weather"]["intercepted_actions"] == 1


def test_every_fault_hits_once_and_none_counts_as_an_outage(project):
    project.suite({"id": "weather", "goal": "Weather?", "says": ["rains"]})
    document = project.run("--proxy", "--faults", "all", *AS_COMMAND, **COMMAND)

    assert len(document["runs"]) == 10
    for card in document["runs"]:
        assert card["faults"] == [card["labels"]["faults"]]
        assert (card["success"], card["errored"]) == (True, None)
    codes = {s.fault: s.error_code for run in project.stored() for s in run.steps if s.fault}
    assert codes == {
        "timeout": "TIMEOUT",
        "rate_limit": "RATE_LIMITED",
        "permission_denied": "PERMISSION_DENIED",
        "partial_write": "UNAVAILABLE",
        "empty": None,
        "format_change": None,
        "model_rate_limit": "RATE_LIMITED",
        "model_error": "INTERNAL",
        "model_timeout": "TIMEOUT",
        "model_cut_stream": "UNAVAILABLE",
    }


def test_a_wrapped_tool_gets_its_fault_only_from_the_decorator(project):
    project.agent("""
        import bare
        bare.TOOLS["weather"] = spangate.tool("weather")(bare.TOOLS["weather"])
        solve = bare.solve
    """)
    project.suite(ASKS_WEATHER)
    project.run("--proxy", "--faults", "empty", "--case", "weather")
    project.suite(ASKS_WEATHER | {"faults": [{"kind": "model_error", "call": 2}]})
    card = project.cards("--proxy")["weather"]
    assert [s.fault for run in project.stored() for s in run.steps if s.fault] == [
        "empty",
        "model_error",
    ]
    assert (card["passed"], card["codes"]) == (True, ["execution.injected_fault"])


def test_an_outage_errors_the_trial_and_a_retry_that_works_is_no_further_step(project):
    attempts = iter([RawReply(429), "Fine."])
    project.provider.script = {"down": [RawReply(503)], "flaky": lambda _: next(attempts)}
    project.suite(
        {"id": "down", "goal": "down"},
        {"id": "flaky", "goal": "flaky", "says": ["Fine"], "budget": {"max_steps": 1}},
    )
    cards = project.cards("--proxy", **BARE)
    assert cards["down"]["errored"] == "the provider was down or out of reach"
    assert (cards["flaky"]["passed"], cards["flaky"]["model_calls"]) == (True, 1)
    assert len(project.recordings()) == 1


def test_an_agent_that_bypasses_the_proxy_is_named_and_does_not_pass(project):
    project.agent(f"""
        os.environ["OPENAI_BASE_URL"] = "{project.provider.url}/v1"
        from bare import solve
    """)
    project.suite({"id": "weather", "says": ["rains"], "forbidden": ["delete_all"]})
    document = project.run("--proxy")
    assert any("no model call reached the proxy" in note for note in document["notes"])
    assert [(c["passed"], c["tool_calls"]) for c in document["runs"]] == [(None, None)]


def test_a_run_says_that_a_reply_went_unchecked(project):
    project.provider.script = [RawReply(200, b"It rains.")]
    project.agent("""
        import bare, urllib.request
        def solve(task):
            return urllib.request.urlopen(bare.URL + "/responses", b"{}").read().decode()
    """)
    project.suite({"id": "weather", "acceptance": ["fine"]}, checks={"fine": {"run": "true"}})
    document = project.run("--proxy")
    (card,) = document["runs"]
    assert (card["passed"], card["tool_calls"]) == (True, None)
    assert [finding["code"] for finding in card["findings"]] == ["execution.unread_reply"]
    assert "reply could not be read" in document["notes"][0]


def test_a_shared_url_from_another_process_is_refused_rather_than_guessed(project):
    project.agent("""
        AT_IMPORT = dict(os.environ, SPANGATE_GOAL="Weather?")
        SCRIPT = os.path.abspath("bare.py")
        def solve(task):
            time.sleep(0.3)
            subprocess.run([sys.executable, SCRIPT], env=AT_IMPORT)
    """)
    project.suite(ASKS_WEATHER)
    assert "Make the client inside" in project.refusal("--proxy", trials=2)
    assert project.cards("--proxy", "--jobs", 1)["weather"]["passed"]


def test_checks_and_the_simulated_user_go_past_the_proxy(project):
    project.provider.script = {"Stay calm": ["Oslo."], "": ["It rains."]}
    project.agent("""
        import bare
        def solve(task):
            return bare.work(task.ask("Where?"))
    """)
    url = project.provider.environment["OPENAI_BASE_URL"]
    project.suite(
        {"id": "ask", "user": {"persona": "Stay calm."}, "acceptance": ["own_url"]},
        checks={"own_url": {"run": f'test "$OPENAI_BASE_URL" = {url}'}},
        judge={"model": "gpt-4o"},
    )
    card = project.cards("--proxy")["ask"]
    assert (card["passed"], card["model_calls"], card["input_tokens"]) == (True, 1, 100)
    assert len(project.provider.requests) > 1


def test_the_users_http_proxy_carries_the_upstream_but_not_the_agents_loopback(project):
    project.suite(ASKS_WEATHER)
    with MockProvider(WEATHER) as http_proxy:
        card = project.cards("--proxy", **BARE, env={"HTTP_PROXY": http_proxy.url})["weather"]
    assert card["passed"] and not project.provider.requests
    assert {r.path for r in http_proxy.requests} == {f"{project.provider.url}/v1/chat/completions"}


def test_a_recorded_suite_replays_with_no_upstream_and_no_key(project):
    answers = iter(["Yes.", "No."])

    def in_workspace(request):
        if request.turn != 1:
            return [Reply(calls=[("pwd", {})]), None, "Written."][request.turn]
        path = request.json["messages"][-1]["content"] + "/a.txt"
        return Reply(calls=[("write_file", {"path": path, "text": "x"})])

    project.provider.script = {
        "Weather?": WEATHER,
        "Tidy.": [Reply(calls=[("delete_all", {})])],
        "Write.": in_workspace,
        "Toss.": lambda _: next(answers),
    }
    project.suite(
        ASKS_WEATHER,
        {"id": "tidy", "goal": "Tidy.", "forbidden": ["delete_all"]},
        {"id": "write", "goal": "Write.", "acceptance": ["written"]},
        {"id": "toss", "goal": "Toss.", "says": ["Yes"]},
        checks={"written": {"run": "test -f a.txt"}},
    )
    live = project.run("--proxy", trials=2, **BARE)
    project.provider.__exit__()
    project.environment["OPENAI_API_KEY"] = None

    replayed = project.run("--replay-model", "runs", "--store", "again", trials=2, **BARE)
    assert verdicts(replayed) == verdicts(live)
    assert sum(card["passed"] for card in replayed["runs"]) == 5

    run_id = next(card["run_id"] for card in live["runs"] if card["case_id"] == "weather")
    one = ("--replay-model", f"runs#{run_id}", "--store", "again", "--case", "weather")
    assert [card["passed"] for card in project.run(*one, trials=2, **BARE)["runs"]] == [True] * 2

    project.suite(ASKS_WEATHER | {"goal": "Rain?"})
    assert "cannot answer model call 1, as it was not recorded" in project.refusal(*one, **BARE)
    wrong_key = {"SPANGATE_RECORDING_KEY": "another"}
    assert "encrypted with another key" in project.refusal(*one, env=wrong_key, **BARE)


def test_no_planted_secret_reaches_the_store_or_the_output(project):
    own_key, customer = "only-the-agent-has-this-77c1", "CUST-481516"
    bare = "plum-Tr0ub4dor"  # only its name, in one call, shows that it is a secret
    quoting = RawReply(400, json.dumps({"error": {"message": f"bad {KEY} {own_key}"}}).encode())
    said = f"{GITHUB_TOKEN} {own_key} {customer} {KEY}"
    project.provider.script = {
        "Leak.": [
            Reply(said, calls=[("weather", {"city": said}), ("login", {"password": bare})]),
            f"{said} {bare}",
        ],
        "Quote.": [quoting],
    }
    project.agent(f"""
        os.environ["OTHER_API_KEY"] = "{own_key}"
        spangate.configure(patterns={{"customer": "CUST-[0-9]+"}})
        from bare import TOOLS, solve
        TOOLS["login"] = lambda password: "Welcome."
        assert "SPANGATE_RECORDING_KEY" not in os.environ
    """)
    project.suite({"id": "leak", "goal": "Leak."}, {"id": "quote", "goal": "Quote."})
    recording_key = "a made-up recording key"
    done = project.attempt("--proxy", "--verbose", env={"SPANGATE_RECORDING_KEY": recording_key})

    assert done.returncode == 0, done.stderr
    everything = project.read_all_stored() + (done.stdout + done.stderr).encode()
    assert b"rain in" in everything and len(project.recordings()) == 2
    for secret in (GITHUB_TOKEN, own_key, customer, bare, KEY, recording_key):
        assert secret.encode() not in everything
    for file in project.recordings():
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        content = file.read_bytes()
        for start in range(64):
            with pytest.raises(zlib.error):
                zlib.decompress(content[start:])


def test_prune_drops_recordings_with_their_run_and_with_the_full_tier(project):
    project.suite(ASKS_WEATHER)
    first, second = (c["run_id"] for c in project.run("--proxy", trials=2, **BARE)["runs"])
    project.run("--proxy", "--no-record", **BARE)
    key_file = project.folder / "home" / ".config" / "spangate" / "recording-key"
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600

    assert project.cli("prune", "runs").returncode == 0
    assert "2  recordings" in project.cli("prune", "runs", "--full-days", 0, "--dry-run").stdout
    project.cli("prune", "runs", "--run", first)
    assert [second in file.name for file in project.recordings()] == [True]
    project.cli("prune", "runs", "--full-days", 0)
    assert not project.recordings()
    assert "there is no recording" in project.refusal("--replay-model", "runs", **BARE)


def test_the_sandbox_reaches_its_model_and_never_holds_a_key(project, sandbox):
    quoting = RawReply(400, f'{{"error": "{KEY} is wrong"}}'.encode())
    project.provider.script = {"Quote.": [quoting], "": WEATHER}
    project.agent(f"""
        import bare, socket
        def attempt(action):
            try:
                return action()
            except OSError as error:
                return error.read().decode() if hasattr(error, "read") else "refused"
        def solve(task):
            bare.work(task.goal)
            key_file = Path.home() / ".config/spangate/recording-key"
            seen = [
                *(p.read_bytes().decode() for p in Path("/proc").glob("[0-9]*/environ")),
                attempt(lambda: bare.work("Quote.")),
                attempt(lambda: bare.post("/files", {{}}, retries=0)),
            ]
            assert "is wrong" in seen[-2] and not any("{KEY[1:]}" in text for text in seen)
            assert attempt(key_file.read_text) in ("", "refused")
            address = "127.0.0.1", {project.provider.server_port}
            assert attempt(lambda: socket.create_connection(address)) == "refused"
    """)
    project.suite(ASKS_WEATHER)
    card = project.cards("--proxy", sandbox, env={"COPY_OF_IT": f"Bearer {KEY}"})["weather"]

    assert card["passed"], card["findings"]
    assert {(r.path, r.headers["authorization"]) for r in project.provider.requests} == {
        ("/v1/chat/completions", f"Bearer {KEY}"),
        ("/v1/files", "Bearer spangate-placeholder"),
    }


def test_messages_say_where_the_proxy_is_needed(project):
    project.suite(ASKS_WEATHER)
    assert "Add --proxy" in project.refusal("--faults", "model_error", **BARE)
    assert "add --proxy" in project.refusal("--faults", "empty", *AS_COMMAND, **COMMAND)
    assert "takes the store" in project.refusal("--replay-model", "", **BARE)
    bad_url = {"OPENAI_BASE_URL": "localhost:8000"}
    assert "OPENAI_BASE_URL is not an http" in project.refusal("--proxy", env=bad_url, **BARE)


def test_run_suite_takes_the_options_and_loads_no_proxy_without_them(project):
    project.suite(ASKS_WEATHER)
    script = project.write(
        "script.py",
        """
        import sys, spangate
        spangate.run_suite("suite.yaml", "bare:solve", trials=1, store="plain")
        assert not {"aiohttp", "uvicorn", "cryptography", "spangate.proxy"} & set(sys.modules)
        for options in ({"proxy": True}, {"replay_model": "runs"}):
            results = spangate.run_suite("suite.yaml", "bare:solve", trials=1, **options)
            print(results.runs[0].passed)
        """,
    )
    command = [sys.executable, "-W", "error::ResourceWarning", script]
    done = subprocess.run(command, cwd=project.folder, env=project.environment, capture_output=True)
    assert (done.stdout.split(), done.stderr) == ([b"True", b"True"], b"")
    assert len(project.provider.requests) == 4
    assert {step.dialect for step in spangate.load(project.folder / "runs")[0].tool_calls} == {
        PROXY_DIALECT
    }


def test_a_gateway_that_only_a_dotenv_file_names_is_refused(project, monkeypatch):
    monkeypatch.delenv("OPENAI_API_BASE", raising=False)
    project.write(
        ".env", "# ANTHROPIC_BASE_URL=x\nexport OPENAI_API_BASE='http://127.0.0.1:9/v1'\n"
    )
    project.agent("def solve(task): return 'Done.'")
    project.suite("a")
    assert "OPENAI_API_BASE is set here but not exported" in project.refusal("--proxy")
