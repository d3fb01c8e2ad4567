"""What a real browser can and cannot do."""

import time

from spangate.store import Store
from tests.alerts.traffic import as_json, run_spans, webhook
from tests.report.html.conftest import browser  # noqa: F401
from tests.server.running import eventually, serving

TOKEN = "a-token-for-the-tests"
REQUESTS = """async ([url, body]) => {
    const attempt = (path, options) => fetch(url + path, {credentials: "include", ...options})
        .then((reply) => reply.status, () => "blocked");
    const post = {method: "POST", body, headers: {"Content-Type": "application/json"}};
    return [await attempt("/metrics"), await attempt("/v1/traces", post)];
}"""


def test_the_token_signs_a_browser_in_and_lends_another_origin_nothing(browser, tmp_path):  # noqa: F811
    with (
        serving(tmp_path, token=TOKEN) as server,
        webhook() as (elsewhere, _),
        browser.new_context(http_credentials={"username": "", "password": TOKEN}) as context,
    ):
        url, page = f"http://127.0.0.1:{server.port}", context.new_page()
        arguments = [url, as_json(run_spans(time.time())).decode()]
        assert page.goto(url).status == 200
        page.goto(elsewhere)
        assert page.evaluate(REQUESTS, arguments) == ["blocked", "blocked"]
        assert not list(Store(server.store).spans())
        page.goto(f"{url}/healthz")
        assert page.evaluate(REQUESTS, arguments) == [200, 200]
        assert eventually(lambda: server.metric("spangate_runs_total")) == 1
