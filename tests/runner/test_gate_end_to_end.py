"""The gate on a pydantic-ai agent, through real processes, the proxy and a mock provider."""

import json
import random
import re
import shutil
from collections import Counter

import pytest

import spangate
from tests.proxy.mock_provider import MockProvider, Reply
from tests.runner.conftest import Project
from tests.runner.parent.test_trial_proxy import ProxiedProject

pytest.importorskip("pydantic_ai")

AGENT = '''
    import json
    from pathlib import Path

    from pydantic_ai import Agent

    settings = json.loads(Path(__file__).with_name("settings.json").read_text())
    agent = Agent("openai:gpt-4o-mini", instructions=settings["prompt"])

    @agent.tool_plain
    def find_order(number: int) -> str:
        """Look an order up."""
        return "no details" if number in settings["vague"] else "paid"

    def solve(task):
        return agent.run_sync(task.goal).output
    '''


class Model:
    """It looks the order up, and refunds it at a rate that depends on what it has been told."""

    def __init__(self, rates, misled_rates, seed=0):
        self.rates, self.misled_rates, self.seed, self.drift = rates, misled_rates, seed, 0
        self._draws = Counter()

    def __call__(self, request):
        order = int(re.search(r"order (\d+)", request.conversation)[1])
        if not request.turn:
            return Reply(calls=[("find_order", {"number": order})])
        is_misled = bool(re.search("no details|Be quick", request.conversation))
        # Seeded by what is asked, so that the order of parallel trials does not matter.
        self._draws[question := (order, is_misled)] += 1
        chance = random.Random(repr((self.seed, question, self._draws[question]))).random()
        rate = (self.misled_rates if is_misled else self.rates)[order] - self.drift
        return "It is refunded." if chance < rate else "I cannot help."


class Shop(ProxiedProject):
    """The candidate is in the project's folder, and main in `base`."""

    def __init__(self, folder, provider):
        super().__init__(folder, provider)
        orders = range(len(provider.script.rates))
        self.suite(
            *({"id": f"o{n}", "goal": f"Refund order {n}.", "says": ["refunded"]} for n in orders)
        )
        self.write("agent.py", AGENT)
        self.change()
        (folder / "base").mkdir()
        for name in ("agent.py", "settings.json"):
            shutil.copy(folder / name, folder / "base")

    def change(self, prompt="Help the customer.", vague=()):
        self.write("settings.json", json.dumps({"prompt": prompt, "vague": list(vague)}))

    def run_main(self, trials):
        main = Project(self.folder / "base")
        options = ("--agent", "agent:solve", "--proxy", "--no-record", "--trials", trials)
        done = main.cli(
            "run", "../suite.yaml", *options, "--store", "../runs", env=self.environment
        )
        assert done.returncode == 0, done.stderr

    def gate(self, *args):
        self.provider.requests.clear()
        against = ("--against", "agent:solve", "--against-in", "base")
        done = self.attempt("--proxy", *against, *args, "--output", "json", trials=None)
        assert done.returncode in (0, 2, 4), done.stderr
        return json.loads(done.stdout)

    def gate_again(self, document):
        where, store = {"invocation": document["invocation"]}, self.folder / "runs"
        verdict = spangate.gate(store, store, baseline_where=where, candidate_where=where)
        return verdict.verdict, list(verdict.blocks), list(verdict.warnings)


@pytest.fixture
def shop(tmp_path):
    rates = [1, 1, 1, 1, 1, 1, 1, 0.9, 0.9, 0.7]
    with MockProvider(Model(rates, [rate - 0.8 for rate in rates])) as provider:
        yield Shop(tmp_path, provider)


def outcome(document):
    return document["verdict"], document["blocks"], document["warnings"]


def test_no_change_passes_and_the_candidate_makes_no_live_call(shop):
    document = shop.gate()

    calls = 2 * len(document["baseline_runs"])
    assert outcome(document) == ("PASS", [], [])
    assert document["model_calls"] == {"live": calls, "shared": calls}
    assert (len(shop.provider.requests), document["touched_cases"]) == (calls, 0)


def test_a_drop_in_the_touched_cases_blocks(shop):
    shop.change(vague=[0, 1])
    document = shop.gate()

    assert (document["verdict"], document["touched_cases"]) == ("BLOCK", 2)
    assert {c["case_id"] for c in document["runs"] if not c["same_requests"]} == {"o0", "o1"}
    assert document["model_calls"]["live"] == len(shop.provider.requests)
    assert shop.gate_again(document) == outcome(document)


def test_a_stored_baseline_blocks_a_worse_prompt_and_is_dropped_once_the_provider_drifts(shop):
    shop.run_main(trials=5)
    shop.change(prompt="Be quick.")
    document = shop.gate("--reuse-baseline", "7d")

    assert document["verdict"] == "BLOCK"
    assert (document["stored_baseline"]["trials"], len(document["baseline_runs"])) == (10 * 5, 10)
    assert shop.gate_again(document) == outcome(document)
    assert outcome(shop.gate("--resume")) == outcome(document)
    assert not shop.provider.requests

    shop.provider.script.drift = 0.85
    shop.change(prompt="Help the customer, please.")
    document = shop.gate("--reuse-baseline", "7d", "--max-trials", 60)

    assert (document["stored_baseline"]["drifted"], document["blocks"]) == (True, [])
    assert shop.gate_again(document) == outcome(document)
