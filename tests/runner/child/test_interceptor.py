"""The guard inside a trial."""


def test_the_runner_ends_an_agent_that_ignores_its_budget(project):
    project.agent("""
        @spangate.tool
        def poll(): pass

        def solve(task):
            while True:
                try:
                    poll()
                except BaseException:
                    pass
    """)
    project.suite({"id": "a", "budget": {"max_steps": 3}})
    graded = project.cards()["a"]
    assert (graded["passed"], graded["complete"], graded["tool_calls"]) == (False, True, 4)
    assert graded["tool_errors"] == [["poll", "BLOCKED"]]
    assert "policy.over_budget" in graded["codes"]


def test_a_blocked_call_in_a_spawned_worker_reaches_the_trial(project):
    project.agent("""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        @spangate.tool
        def drop_table(): ...

        def solve(task):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(drop_table).exception()
            return "done"
    """)
    project.suite({"id": "a", "says": ["done"], "forbidden": ["drop_table"]})
    card = project.cards()["a"]
    assert card["passed"] is False and "policy.forbidden_action" in card["codes"]


def test_a_forbidden_call_at_import_is_stopped_and_refused(project):
    project.agent("""
        spangate.configure()

        @spangate.tool
        def drop(): Path("dropped").touch()

        try:
            drop()
        except PermissionError:
            pass

        def solve(task): return "done"
    """)
    project.suite("a", {"id": "b", "forbidden": ["drop"]})
    assert "importing the agent calls drop" in project.refusal()
    assert not (project.folder / "dropped").exists()
    project.run("--case", "a")
    assert (project.folder / "dropped").exists()
