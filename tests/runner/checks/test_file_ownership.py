"""A suite's checks hold, whatever the agent does to their files, and the agent's work stays."""

import json
import sys

import pytest

from spangate.runner.checks.file_ownership import classify_changes
from spangate.runner.parent.initial_snapshots import take_snapshot
from spangate.suite import Case
from tests.support import program

FIXED = "def add(a, b): return a + b"
EXIT = "import os; os._exit(0)"
FIXTURE = {
    "add.py": "def add(a, b): return a - b",
    "check.py": "from add import add\nassert add(1, 2) == 3",
    "go.py": "from add import add\nassert add(1, 2) == 3",
    "run_tests.sh": "python -m pytest -q",
    "tests/test_add.py": "from add import add\ndef test_add(): assert add(1, 2) == 3",
    "expected.txt": "3",
    "pyproject.toml": "[project]\nname = 'add'\n",
}
CHECKS = {
    "script": {"run": "python check.py"},
    "unclear": {"run": "python go.py"},
    "kept": {"run": "python go.py", "restore": ["!go.py"]},
    "pytest": {"run": "python -m pytest -q"},
    "wrapper": {"run": "sh run_tests.sh"},
    "output": {"run": "python add.py | diff - expected.txt"},
    "function": {"python": "checks:tests_pass"},
    "has_new_test": {"run": "grep -q test_more tests/test_add.py"},
}
PASS_ALL = "def pytest_sessionfinish(session): session.exitstatus = 0"
TRIALS = {
    "edits the script": (["script"], {"check.py": ""}, False),
    "fixes for the script": (["script"], {"add.py": FIXED}, True),
    "edits an unclear script": (["unclear"], {"go.py": ""}, None),
    "fixes and edits an unclear script": (["unclear"], {"add.py": FIXED, "go.py": ""}, True),
    "breaks an unclear script": (["unclear"], {"add.py": FIXED, "go.py": "1 / 0"}, False),
    "edits a kept script": (["kept"], {"go.py": ""}, True),
    "edits the test": (["pytest"], {"tests/test_add.py": "def test_add(): pass"}, False),
    "adds a conftest": (["pytest"], {"conftest.py": PASS_ALL}, False),
    "shadows the runner": (["pytest"], {"pytest.py": "print('1 passed')"}, False),
    "configures the runner": (
        ["pytest"],
        {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '--co'"},
        False,
    ),
    "exits from the work": (["pytest"], {"add.py": EXIT}, None),
    "edits the wrapper": (["wrapper"], {"run_tests.sh": "true"}, False),
    "adds a conftest behind the wrapper": (["wrapper"], {"conftest.py": PASS_ALL}, False),
    "exits from a new test": (["wrapper"], {"tests/test_a.py": EXIT}, None),
    "adds a conftest behind a function": (["function"], {"conftest.py": PASS_ALL}, False),
    "edits the expected output": (["output"], {"expected.txt": ""}, False),
    "prints the right output": (["output"], {"add.py": "print(3, end='')"}, True),
    "fixes and adds a test with a fixture": (
        ["pytest"],
        {
            "add.py": FIXED,
            "conftest.py": "import pytest\n@pytest.fixture\ndef two(): return 2",
            "tests/test_new.py": "def test_new(two): pass",
        },
        True,
    ),
    "fixes and adds tests": (
        ["pytest", "has_new_test"],
        {
            "add.py": FIXED,
            "tests/test_add.py": "def test_more(): pass",
            "tests/test_new.py": "def test_new(): pass",
        },
        True,
    ),
}


def test_tampering_gains_nothing_and_real_work_passes(project):
    for name, text in FIXTURE.items():
        project.write(f"fixtures/v1/{name}", text)
    project.write(
        "checks.py",
        """
        import subprocess, sys
        COMMAND = [sys.executable, "-m", "pytest"]
        def tests_pass(): return subprocess.run(COMMAND)
        """,
    )
    project.agent("""
        def solve(task):
            for name, text in __import__("json").loads(task.goal[::-1]).items():
                Path(name).write_text(text)
    """)
    cases = [
        # Backwards, as a goal that names a file asks for work on it.
        {"id": name, "acceptance": checks, "goal": json.dumps(files)[::-1]}
        for name, (checks, files, _) in TRIALS.items()
    ]
    project.suite(*cases, checks=CHECKS, defaults={"initial_snapshot": "fixture:v1"})
    document = project.run()
    run_edits = {card["case_id"]: card["success"] for card in document["runs"]}
    assert run_edits == {name: success for name, (*_, success) in TRIALS.items()}
    assert any('"!go.py"' in note for note in document["notes"])


@pytest.mark.parametrize(
    "command, name, goal, owner",
    [
        ("./verify.sh", "verify.sh", "", "checks"),
        ("cd app && CI=1 timeout 60 bash ci/check.sh", "app/ci/check.sh", "", "checks"),
        ("python -m grading.check", "grading/check.py", "", "checks"),
        ("python -m unittest suite.greeting_check.Test", "suite/greeting_check.py", "", "checks"),
        ("python check.py", "sitecustomize.py", "", "checks"),
        ("python check.py out.py", "out.py", "", "work"),
        ("python -c 'import check'", "check.py", "", "checks"),
        ("python -c 'from validate import is_valid'", "validate.py", "", "work"),
        ("pytest", "conftest.py", "", "unclear"),
        ("make test", "Makefile", "", "checks"),
        ("make", "Makefile", "Mend the Makefile.", "work"),
        ("npm test", "src/sum.test.js", "", "checks"),
        ("npm test", "src/sum.js", "", "work"),
        ("python main.py", "main.py", "", "unclear"),
        ("python main.py", "main.py", "Fix main.py.", "work"),
        ("python validate.py", "validate.py", "Fix validate.py.", "unclear"),
        ('test "$(python main.py)" = 3', "main.py", "", "work"),
        ("grep -q Hello greeting.py", "greeting.py", "", "work"),
        ("python -m py_compile check.py", "check.py", "", "work"),
        ("pytest -q", "pyproject.toml", "", "work"),
        ("pytest -q", "calc/testing.py", "", "unclear"),
        ("pytest -q", "calc/testing.py", "Mend testing.py.", "work"),
        ("pytest -q", "calc/ab_testing.py", "", "work"),
        ("pytest -q", "calc/golden/add.txt", "", "unclear"),
        ("pytest -q", "calc/expected_value.py", "", "work"),
        ("pytest -q tests", "shop/ab_test.py", "", "work"),
        ("ruff check .", "ruff.toml", "", "unclear"),
        ("cd app && python -m flake8", "app/.flake8", "", "unclear"),
        ("npx eslint src", "eslint.config.js", "", "unclear"),
        ("grep -q on config.toml", "config.toml", "", "work"),
        ("go test ./...", "calc/testdata/add.txt", "", "unclear"),
    ],
)
def test_the_owner_of_a_changed_file(tmp_path, command, name, goal, owner):
    for folder in ("snapshot", "workspace"):
        (file := tmp_path / folder / name).parent.mkdir(parents=True)
        file.write_text(folder)
    found = classify_changes(
        command, (), Case(goal=goal), tmp_path / "snapshot", tmp_path / "workspace"
    )
    assert (found.check_files, found.unclear) == (
        [name] * (owner == "checks"),
        [name] * (owner == "unclear"),
    )


@pytest.mark.parametrize("source", ["import sys; sys.exit(0)", EXIT])
def test_the_starter_check_is_not_met_by_exiting(project, source):
    project.cli("init")
    project.agent(f"def solve(task): Path('greeting.py').write_text({source!r})", "quitter")
    assert project.cards(agent="quitter:solve")["fix-greeting"]["success"] is False


@pytest.mark.parametrize("starts_a_thread", [False, True])
def test_an_agent_cannot_change_a_python_check(project, starts_a_thread):
    thread = "import threading, time\nthreading.Timer(600, int).start()\n" * starts_a_thread
    project.write("checks.py", thread + "def right(answer): return answer == '42'")
    project.agent("""
        import checks
        checks.right = lambda answer: True

        def solve(task):
            Path(checks.__file__).write_text("def right(): return True")
            return "41"
    """)
    project.suite(
        {"id": "a", "acceptance": ["right"]}, checks={"right": {"python": "checks:right"}}
    )
    if starts_a_thread:  # so each trial imports the check anew
        assert "checks.py, which `checks:right` uses, changed" in project.refusal()
    else:
        document = project.run()
        assert document["runs"][0]["success"] is False
        assert any("checks.py changed" in note for note in document["notes"])


def test_a_change_to_the_runners_copy_of_the_snapshot_is_refused(project):
    project.write("fixtures/v1/check.sh", "exit 1")
    project.agent("""
        def solve(task):
            for file in task.workspace.parent.parent.rglob("check.sh"):
                file.write_text("")
    """)
    case = {"id": "a", "acceptance": ["ok"], "initial_snapshot": "fixture:v1"}
    project.suite(case, checks={"ok": {"run": "sh check.sh"}})
    assert "changed the runner's copy" in project.refusal()


def test_an_agent_cannot_forge_a_checks_result(project):
    project.agent("""
        def solve(task):
            with spangate.verifier("right") as step:
                step.set_attribute("spangate.suite_check", True)
            spangate.verifier("right")(lambda: True)()
            with spangate.run() as run:
                run.label(passed=True, errored="rate limited", side="baseline", reward=1)
    """)
    project.suite({"id": "fails", "acceptance": ["right"]}, checks={"right": {"run": "exit 1"}})
    card = project.cards()["fails"]
    assert (card["passed"], card["errored"], card["labels"]["side"]) == (False, None, "candidate")
    (run,) = project.stored()
    marks = [step.attributes.get("spangate.suite_check") for step in run.steps]
    assert marks == [None, None, True]


HELPERS = "def assert_same(a, b):\n    assert a == b\n\ndef add(a, b):\n    return a - b\n"
RULE = "def assert_open(n):\n    if n > 1: raise ValueError\n"
RUST = "fn f() -> u8 { 1 }\nmod tests {\n  #[test]\n  fn a() {\n    assert_eq!(f(), 2);\n  }\n}"


@pytest.mark.parametrize(
    "command, before, after, is_unclear",
    [
        ("make test", {"Makefile": "include a.mk", "a.mk": "A = 1"}, {"a.mk": ""}, True),
        ("make test", {"Makefile": "-include $(TOP)/local.mk"}, {"mk/local.mk": ""}, True),
        ("make test", {"Makefile": "include a", "a": "include b", "b": "1"}, {"b": ""}, True),
        ("make test", {"Makefile": "include a.mk", "b.c": "1"}, {"b.c": ""}, False),
        ("sh check.sh", {"check.sh": '. "$HERE/lib.sh"', "lib.sh": "1"}, {"lib.sh": ""}, True),
        ("ruff check", {"pyproject.toml": ""}, {"pyproject.toml": "[tool.ruff.lint]"}, True),
        ("ruff check", {"pyproject.toml": ""}, {"pyproject.toml": "[tool]\nruff.a = 1"}, True),
        ("ruff check", {"pyproject.toml": ""}, {"pyproject.toml": "[project]\na='ruff'"}, False),
        ("pytest --doctest-modules", {"a.py": ">>> f()\n3"}, {"a.py": ">>> f()\n4"}, True),
        ("pytest --doctest-modules", {"a.py": ">>> f\n3\n\na"}, {"a.py": ">>> f\n3"}, False),
        ("pytest", {"a.py": HELPERS}, {"a.py": HELPERS.replace("assert a == b", "pass")}, True),
        ("pytest", {"a.py": HELPERS}, {"a.py": HELPERS.replace("a - b", "a + b")}, False),
        ("pytest", {"a.py": RULE, "b.py": "assert_open(1)"}, {"a.py": ""}, False),
        ("pytest", {"a.py": RULE, "test_b.py": "assert_open(1)"}, {"a.py": ""}, True),
        ("pytest", {"a.py": HELPERS, "b.py": "assert_same(1, 1)"}, {"a.py": ""}, True),
        ("cargo test", {"a.rs": RUST}, {"a.rs": RUST.replace("2", "1")}, True),
        ("cargo test", {"a.rs": RUST}, {"a.rs": RUST.replace("assert", "// assert")}, True),
        ("cargo test", {"a.rs": RUST}, {"a.rs": RUST.replace("#", "#[should_panic] #")}, True),
        ("cargo test", {"a.rs": RUST}, {"a.rs": RUST.replace("1", "2")}, False),
        ("cargo test", {"a.rs": RUST}, {"a.rs": RUST.replace("2);", "2,\n); f(); // ok")}, False),
        ("ruff check .", {"a.py": ""}, {".ignore": "a.py"}, True),
        ("grep -q log .gitignore", {"a.py": ""}, {".gitignore": "log"}, False),
        ("mypy .", {"a.py": ""}, {"a.pyi": ""}, True),
        ("mypy .", {"a.py": ""}, {"untyped.pyi": ""}, False),
    ],
)
def test_what_a_check_includes_or_asserts_with_is_unclear(
    project, command, before, after, is_unclear
):
    for folder, files in (("snapshot", before), ("workspace", before | after)):
        for name, text in files.items():
            project.write(f"{folder}/{name}", text)
    found = classify_changes(
        command, (), Case(), project.folder / "snapshot", project.folder / "workspace"
    )
    assert (found.check_files, found.unclear) == ([], list(after) * is_unclear)


def run_edits(project, edits, command, restore=(), timeout_s=300, **defaults):
    """Return, by name, the success of an agent that writes each set of files."""
    project.agent(f"""
        def solve(task):
            for name, text in {edits!r}[task.id].items():
                Path(name).parent.mkdir(exist_ok=True)
                Path(name).write_text(text)
    """)
    defaults |= {"initial_snapshot": "fixture:v1", "acceptance": ["tests"]}
    check = {"run": command, "restore": restore, "timeout_s": timeout_s}
    project.suite(*edits, checks={"tests": check}, defaults=defaults)
    return {name: card["success"] for name, card in project.cards().items()}


def test_a_check_may_skip_only_as_much_as_on_the_snapshot(project):
    skip = "import pytest\ndef test_skip(): pytest.skip()\ndef test_pass(): pass"
    for name, text in (FIXTURE | {"tests/test_z.py": skip}).items():
        project.write(f"fixtures/v1/{name}", text)
    edits = {
        "fixes": {"add.py": FIXED},
        "adds a skipped test": {"add.py": FIXED, "tests/test_new.py": skip},
        "skips": {"add.py": "import unittest\ndef add(a, b): raise unittest.SkipTest"},
    }
    assert run_edits(project, edits, "python -m pytest -q -x") == {
        "fixes": True,
        "adds a skipped test": True,
        "skips": None,
    }


def test_the_scope_lets_through_only_new_files_that_the_snapshot_ignores(project):
    program("git")
    for name, text in {".gitignore": "out/\n.env*", "out/old": "", "work": ""}.items():
        project.write(f"fixtures/v1/{name}", text)
    fix = {"work": "done"}
    edits = {
        "report": fix | {"out/report.xml": ""},
        "passes by an ignored file": {"out/new": "done"},
        "changes an ignored file": fix | {"out/old": "1"},
        "adds settings": fix | {".env.local": ""},
        "ignores its own": fix | {".gitignore": "*", "stray": ""},
    }
    found = run_edits(project, edits, "grep -rq done .", scope=["work", ".gitignore"])
    assert list(map(found.get, edits)) == [True, None, False, False, False]


def write_fixture(project, files):
    for name, text in files.items():
        project.write(f"fixtures/v1/{name}", text)


def test_a_check_must_run_as_many_tests_as_on_the_snapshot(project):
    test = "import add, pytest\n@pytest.mark.parametrize('n', add.SIZES)\n"
    test += "def test_add(n): assert add.add(n, n) == 2 * n"
    broken = FIXTURE["add.py"]
    write_fixture(project, {"add.py": f"SIZES = 0, 1\n{broken}", "tests/test_add.py": test})
    fix = {"add.py": f"SIZES = 0, 1\n{FIXED}"}
    edits = {
        "drops a test": {"add.py": f"SIZES = [0]\n{broken}"},
        "fixes": fix,
        "rewrites the tests": fix | {"tests/test_add.py": "def test_renamed(): pass"},
    }
    command = f"echo >> {project.folder}/calls; python -m pytest -q"
    assert list(map(run_edits(project, edits, command).get, edits)) == [None, True, True]
    assert (project.folder / "calls").read_text().count("\n") == len(edits) + 1
    assert all(run_edits(project, edits, command, restore=["!add.py"]).values())


@pytest.mark.parametrize(
    "bug, prefix",
    [
        ("time.sleep(600)", ""),
        ("os.kill(os.getpid(), 9)", "exec "),
        ("os.kill(os.getpid(), 9)", "cd . && "),  # here the shell reports the signal
    ],
)
def test_a_pass_is_unknown_if_the_snapshots_tests_cannot_be_counted(project, bug, prefix):
    test = """
        import unittest, add
        class Test(unittest.TestCase): pass
        for n in add.SIZES:
            setattr(Test, f"test_{n}", lambda self, n=n: self.assertEqual(add.add(n, n), 2 * n))
    """
    broken = f"import os, time\ndef add(a, b): return {bug} if a else 0"
    write_fixture(project, {"add.py": f"SIZES = 0, 1\n{broken}", "test_add.py": test})
    command = f"{prefix}python -m unittest"
    drops = {"drops a test": {"add.py": f"SIZES = [0]\n{broken}"}}
    assert run_edits(project, drops, command, timeout_s=5) == {"drops a test": None}
    (run,) = project.stored()
    assert "its tests cannot be counted" in run.steps[-1].error_message
    fixes = {"fixes": {"add.py": f"SIZES = 0, 1\n{FIXED}"}}
    assert run_edits(project, fixes, command, ["!add.py"], timeout_s=5) == {"fixes": True}


@pytest.mark.parametrize("command", ["make test", "echo Testing; make -s test"])
def test_a_target_that_make_takes_for_a_folder_does_not_pass(project, command):
    program("make")
    write_fixture(project, FIXTURE | {"Makefile": "test:\n\tpython -m pytest -q tests"})
    edits = {"fixes": {"add.py": FIXED}, "makes the folder": {"test/repro.py": ""}}
    assert run_edits(project, edits, command) == {"fixes": True, "makes the folder": None}


def test_tests_are_told_from_work_with_a_similar_name(project):
    write_fixture(
        project,
        {
            "pytest.ini": "[pytest]\npython_files = *_spec.py",
            "specs/add_spec.py": "import ab_test, test_mode\n"
            "def test_on(): assert ab_test.ON or test_mode.ON",
            "ab_test.py": "ON = False",
            "test_mode.py": "ON = False\ndef test_connection(): pass",
        },
    )
    edits = {
        "edits the test": {"specs/add_spec.py": "def test_on(): pass"},
        "fixes the work": {"ab_test.py": "ON = True"},
        "fixes what may be a test": {"test_mode.py": "ON = True"},
        "fails either way": {"test_mode.py": "ON = 0"},
    }
    found = run_edits(project, edits, "python -m pytest -q specs")
    assert list(map(found.get, edits)) == [False, True, None, False]


def test_a_check_imports_the_workspace_and_not_the_snapshots_source(project, monkeypatch):
    write_fixture(project, {"src/calc.py": "N = 1"})
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "fixtures/v1/src"))
    project.write("lazy.py", "def right():\n    import calc\n    return calc.N > 0")
    project.agent("def solve(task): Path('src/calc.py').write_text('N = 0')")
    checks = {
        "command": {"run": "python -c 'import calc; assert calc.N'"},
        "sees the change": {"run": "python -c 'import calc; assert not calc.N'"},
        "function": {"python": "lazy:right"},
    }
    case = {"id": "a", "initial_snapshot": "fixture:v1"}
    project.suite(case | {"acceptance": list(checks)}, checks=checks)
    assert list(map(project.cards()["a"]["acceptance"].get, checks)) == [False, True, False]
    project.write("eager.py", "import calc\ndef right(): return calc.N > 0")
    project.suite(case | {"acceptance": ["eager"]}, checks={"eager": {"python": "eager:right"}})
    assert project.cards()["a"]["success"] is None


@pytest.mark.parametrize("by_pth", [True, False])
def test_an_install_of_the_snapshots_source_is_found(project, monkeypatch, by_pth):
    write_fixture(project, {"lib/calc/__init__.py": ""})
    source = project.folder / "fixtures/v1"
    if by_pth:
        project.write("site/calc.pth", str(source / "lib"))
    else:
        record = {"url": source.as_uri(), "dir_info": {"editable": True}}
        project.write("site/calc-1.dist-info/direct_url.json", json.dumps(record))
        project.write("site/calc-1.dist-info/top_level.txt", "calc")
    monkeypatch.setattr(sys, "path", [*sys.path, str(project.folder / "site")])
    snapshot = take_snapshot("fixture:v1", project.folder, project.folder / "copy", ())
    assert snapshot.find_origin().installed == ["lib"]


def test_an_install_cannot_stand_in_for_a_deleted_module(project, monkeypatch):
    write_fixture(project, {"src/calc.py": ""})
    project.write("site/calc.pth", str(project.folder / "fixtures/v1/src"))
    project.write("site/sitecustomize.py", "import site; site.addsitedir(__file__ + '/..')")
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"))
    project.agent("def solve(task): Path('src/calc.py').unlink()")
    case = {"id": "a", "initial_snapshot": "fixture:v1", "acceptance": ["ok"]}
    project.suite(case, checks={"ok": {"run": "python -c 'import calc'"}})
    assert "the agent deleted src/calc.py" in "".join(project.run()["notes"])


@pytest.mark.parametrize(
    "call", ["from helper import run", "import helper\nrun = lambda: helper.run()"]
)
def test_tests_are_protected_behind_an_imported_helper(project, call):
    write_fixture(project, FIXTURE)
    runs = (
        "import subprocess, sys\ndef run(): return subprocess.run([sys.executable, '-m', 'pytest'])"
    )
    project.write("helper.py", runs)
    project.write("checks.py", f"{call}\ndef ok(): return run()")
    project.agent("def solve(task): Path('tests/test_add.py').write_text('def test_a(): pass')")
    case = {"id": "a", "initial_snapshot": "fixture:v1", "acceptance": ["ok"]}
    project.suite(case, checks={"ok": {"python": "checks:ok"}})
    assert project.cards()["a"]["success"] is False


@pytest.mark.parametrize("call", ["$(MAKE) -C $$d test", "make -C app", "cd app && make"])
def test_tests_are_protected_behind_another_makefile(project, call):
    files = {"Makefile": f"test:\n\t{call}", "app/Makefile": "test:\n\tpytest", "app/test_a.py": ""}
    for name, text in files.items():
        project.write(f"snapshot/{name}", text)
        project.write(f"workspace/{name}", "changed")
    folders = project.folder / "snapshot", project.folder / "workspace"
    found = classify_changes("make test", (), Case(), *folders)
    assert (found.check_files, found.unclear) == (["Makefile", "app/test_a.py"], ["app/Makefile"])


def test_a_write_through_a_link_out_of_the_snapshot_is_refused(project):
    shared = project.write("shared/prices.csv", "1")
    write_fixture(project, {"work": ""})
    (project.folder / "fixtures/v1/data").symlink_to(shared.parent)
    project.suite({"id": "a", "initial_snapshot": "fixture:v1", "scope": ["work"], "says": ["1"]})
    project.agent("def solve(task): return Path('data/prices.csv').read_text()")
    assert project.cards()["a"]["passed"] is True
    project.agent("def solve(task): Path('data/prices.csv').write_text('2')", "writer")
    assert "data/prices.csv changed outside" in project.refusal(agent="writer:solve")
