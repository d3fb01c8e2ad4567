"""The pytest plugin. It only defines a fixture, so tests that do not use it pay nothing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from spangate.testing.captured_runs import Captured


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the `spangate_suite` setting to pytest's configuration."""
    parser.addini("spangate_suite", "The suite that `spangate_runs` grades by, from the rootdir.")


@pytest.fixture
def spangate_runs(
    tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config
) -> Iterator[Captured]:
    """Yield the agent runs that this test traces, with assertions on their invariants and paths."""
    from spangate.testing.captured_runs import capture

    suite = pytestconfig.getini("spangate_suite")
    # Not under `tmp_path`, which is often the agent's workspace.
    store = tmp_path_factory.mktemp("spangate") / "runs"
    with capture(store, suite=pytestconfig.rootpath / suite if suite else None) as captured:
        yield captured
