"""`--against-in`: each side runs its own code, however the project is laid out or installed."""

import json
import os
import shutil
import subprocess
import sysconfig
import textwrap
import venv

import pytest

from tests.support import ROOT

AGENTS = {
    "at import": "import {m}\ndef solve(task): return {m}.answer()",
    "lazily": "def solve(task): return __import__('importlib').import_module('{m}').answer()",
    "in a child": """
        import subprocess, sys
        def solve(task):
            code = "import {m}; print({m}.answer())"
            return subprocess.check_output([sys.executable, "-c", code], text=True)
    """,
    "in a child with a bare environment": """
        import subprocess, sys
        def solve(task):
            code = "import {m}; print({m}.answer())"
            return subprocess.check_output([sys.executable, "-c", code], text=True, env=dict())
    """,
}
FINDER = """
import sys
from importlib.util import spec_from_file_location

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "shop":
            return spec_from_file_location(name, {package!r} + "/__init__.py")

sys.meta_path.append(Finder)
"""


class Checkouts:
    """Two versions of a project, and a virtual environment that can see spangate."""

    def __init__(self, folder):
        self.folder, self.new, self.base = folder, folder / "new", folder / "base"
        venv.create(folder / "env", symlinks=True)
        (self.site,) = (folder / "env").glob("lib/python*/site-packages")
        self.write(self.site / "ours.pth", f"{sysconfig.get_path('purelib')}\n{ROOT / 'src'}\n")
        self.environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        self.suite = {"cases": [{"id": "a", "says": ["old"]}]}

    def write(self, file, text):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))

    def both(self, name, text):
        self.write(self.new / name, text.replace("VERSION", "new"))
        self.write(self.base / name, text.replace("VERSION", "old"))

    def package(self, path):
        self.both(f"{path}/__init__.py", "from .core import answer")
        self.both(f"{path}/core.py", "def answer(): return 'VERSION'")

    def run(self, *args, inside="."):
        self.write(self.new / inside / "suite.json", json.dumps(self.suite))
        command = [self.folder / "env/bin/python", "-m", "spangate", "run", "suite.json", *args]
        command += ["--agent", "agent:solve", "--against", "agent:solve", "--output", "json"]
        command += ["--against-in", self.base / inside, "--store", self.folder / "runs"]
        options = {"capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(command, cwd=self.new / inside, env=self.environment, **options)

    def assert_apart(self, *args, **options):
        done = self.run(*args, **options)
        assert done.returncode == 4, done.stderr
        verdict = json.loads(done.stdout)
        assert (verdict["baseline"]["pass_rate"], verdict["candidate"]["pass_rate"]) == (1, 0)
        assert {card["success_source"] for card in verdict["runs"]} != {"crash"}

    def refusal(self):
        done = self.run()
        assert done.returncode == 3 and "Traceback" not in done.stderr, done.stderr
        return done.stderr

    def install(self, how, source="src"):
        if how == "PYTHONPATH":
            self.environment["PYTHONPATH"] = str(self.new / source)
        elif how == "pth":
            self.write(self.site / "shop.pth", str(self.new / source))
        elif how == "finder":
            self.write(self.site / "finder.py", FINDER.format(package=str(self.new / "src/shop")))
            self.write(self.site / "shop.pth", "import finder")
        elif how == "links":  # as setuptools' strict editable mode does
            (links := self.new / "build/editable/shop").mkdir(parents=True)
            for file in (self.new / "src/shop").iterdir():
                (links / file.name).symlink_to(file)
            self.write(self.site / "shop.pth", str(links.parent))
        elif how == "third checkout":
            shutil.copytree(self.base, self.folder / "third")
            self.write(self.site / "shop.pth", str(self.folder / "third" / source))
        else:
            origin = self.base if how == "copy of the baseline" else self.new
            shutil.copytree(origin / source, self.site, dirs_exist_ok=True)


@pytest.fixture
def checkouts(tmp_path):
    return Checkouts(tmp_path)


@pytest.mark.parametrize(
    "install, use",
    [
        *((how, "at import") for how in ("PYTHONPATH", "pth", "finder", "copy", "third checkout")),
        ("copy of the baseline", "lazily"),
        ("finder", "lazily"),
        ("links", "in a child"),
        ("PYTHONPATH", "in a child"),
        ("copy", "in a child"),
        ("pth", "in a child with a bare environment"),
    ],
)
def test_each_side_imports_its_own_package(checkouts, install, use):
    checkouts.package("src/shop")
    checkouts.both("agent.py", AGENTS[use].format(m="shop"))
    checkouts.install(install)
    checkouts.assert_apart()


@pytest.mark.parametrize("install", ["pth", "copy"])
def test_a_namespace_package_in_an_unusual_folder(checkouts, install):
    checkouts.package("python/acme/shop")
    checkouts.write(checkouts.site / "acme/other.py", "")
    checkouts.both("agent.py", "import acme.other\n" + AGENTS["lazily"].format(m="acme.shop"))
    checkouts.install(install, "python")
    checkouts.assert_apart()


@pytest.mark.parametrize("has_git", [True, False])
def test_a_command_that_starts_in_a_subfolder(checkouts, has_git):
    checkouts.package("src/shop")
    checkouts.both("evals/agent.py", AGENTS["at import"].format(m="shop"))
    if has_git:
        checkouts.both(".git", "")
    checkouts.install("pth")
    checkouts.assert_apart(inside="evals")


def test_a_baseline_that_lies_inside_the_candidate(checkouts):
    checkouts.base = checkouts.new / "base"
    checkouts.package("src/shop")
    checkouts.both("agent.py", AGENTS["at import"].format(m="shop"))
    checkouts.install("PYTHONPATH")
    checkouts.assert_apart()


def test_in_the_sandbox(checkouts, sandbox):
    checkouts.package("src/shop")
    checkouts.both("agent.py", AGENTS["lazily"].format(m="shop"))
    checkouts.install("pth")
    checkouts.assert_apart(sandbox)


def test_a_module_that_the_build_generates_and_the_environments_sitecustomize_stay(checkouts):
    checkouts.package("src/shop")
    checkouts.install("copy")
    checkouts.write(checkouts.site / "shop/_version.py", "")
    checkouts.write(checkouts.folder / "extra/sitecustomize.py", "import sys; sys.customised = 1")
    checkouts.environment["PYTHONPATH"] = str(checkouts.folder / "extra")
    agent = "import sys, shop._version\nsys.customised\n" + AGENTS["lazily"].format(m="shop")
    checkouts.both("agent.py", agent)
    checkouts.assert_apart()


def test_a_library_is_not_taken_for_a_script_of_the_same_name(checkouts):
    checkouts.both("scripts/yaml.py", "raise SystemExit('VERSION')")
    checkouts.both("src/msgspec.py", "raise SystemExit('VERSION')")
    checkouts.both("agent.py", "import yaml\ndef solve(task): return yaml.safe_load('VERSION')")
    checkouts.assert_apart()


def test_both_sides_get_the_candidates_checks_and_rules(checkouts):
    checkouts.package("src/shop")
    checkouts.both("agent.py", AGENTS["lazily"].format(m="shop"))
    checkouts.write(checkouts.base / "checks.py", "def right(answer): return False")
    checkouts.write(checkouts.new / "checks.py", "def right(answer): return answer == 'old'")
    checkouts.write(checkouts.new / "same.py", "import shop\ndef same(a, b): return True")
    checkouts.suite = {
        "checks": {"right": {"python": "checks:right"}},
        "tools": {"any": {"same_args": "same:same"}},
        "cases": [{"id": "a", "acceptance": ["right"]}],
    }
    checkouts.install("pth")
    checkouts.assert_apart()


@pytest.mark.parametrize(
    "use",
    [
        "__import__('runpy').run_path(NEW + '/src/shop/core.py')",
        "open(NEW + '/prompt.txt').read()",
        "__import__('sqlite3').connect(f'file:{NEW}/prompt.txt?mode=ro', uri=True)",
        "subprocess.run(['cat', NEW + '/prompt.txt'])",
        "subprocess.run([sys.executable, '-I', '-c', 'import shop'])",
    ],
)
def test_what_cannot_be_redirected_is_refused_though_the_agent_catches_it(checkouts, use):
    checkouts.package("src/shop")
    checkouts.both("prompt.txt", "VERSION")
    agent = f"""
        import subprocess, sys
        NEW = {str(checkouts.new)!r}
        def solve(task):
            try:
                {use}
            except Exception:
                pass
            return "old"
    """
    checkouts.both("agent.py", agent)
    checkouts.install("pth")
    assert "cannot keep the two versions apart" in checkouts.refusal()


def test_a_link_to_the_candidates_sources_is_refused(checkouts):
    checkouts.package("shop")
    shutil.rmtree(checkouts.base / "shop")
    (checkouts.base / "shop").symlink_to(checkouts.new / "shop")
    checkouts.both("agent.py", AGENTS["at import"].format(m="shop"))
    assert "the baseline runs the other side's" in checkouts.refusal()


def test_a_baseline_that_lacks_a_generated_module_is_refused(checkouts):
    checkouts.write(checkouts.new / "generated.py", "def answer(): return 'old'")
    checkouts.both("agent.py", AGENTS["lazily"].format(m="generated"))
    checkouts.install("pth", ".")
    assert "No module named 'generated'" in checkouts.refusal()


def test_an_install_that_renames_the_sources_is_refused(checkouts):
    checkouts.package("lib")
    checkouts.both("agent.py", AGENTS["at import"].format(m="shop"))
    shutil.copytree(checkouts.new / "lib", checkouts.site / "shop")
    record = checkouts.site / "shop-1.dist-info"
    checkouts.write(record / "METADATA", "Name: shop\nVersion: 1\n")
    checkouts.write(record / "RECORD", "shop/__init__.py,,\nshop/core.py,,\n")
    origin = {"url": checkouts.new.as_uri(), "dir_info": {}}
    checkouts.write(record / "direct_url.json", json.dumps(origin))
    assert "pip install -e" in checkouts.refusal()


def test_ray_is_refused(checkouts):
    checkouts.both("agent.py", "def solve(task): return 'VERSION'")
    done = checkouts.run("--ray", "127.0.0.1:1")
    assert done.returncode == 3 and "--against-in cannot be used" in done.stderr


def test_a_variable_leads_into_each_sides_own_checkout(checkouts):
    checkouts.both("answer.txt", "VERSION")
    checkouts.both("agent.py", "import os\ndef solve(task): return open(os.environ['DATA']).read()")
    checkouts.environment["DATA"] = str(checkouts.new / "answer.txt")
    checkouts.assert_apart()


def test_each_side_has_its_own_cache_but_shares_the_models(checkouts):
    checkouts.write(checkouts.folder / "cache/huggingface/model", "")
    checkouts.write(checkouts.folder / "cache/answer", "old")
    checkouts.environment["XDG_CACHE_HOME"] = str(checkouts.folder / "cache")
    agent = """
        import os, pathlib
        def solve(task):
            cache = pathlib.Path(os.environ["XDG_CACHE_HOME"])
            assert (cache / "huggingface/model").exists()
            with open(cache / "answer", "a") as file:
                file.write(" VERSION ")
            return (cache / "answer").read_text()
    """
    checkouts.both("agent.py", agent)
    checkouts.assert_apart()


@pytest.mark.parametrize("critical, code, key", [(False, 2, "warnings"), (True, 4, "blocks")])
def test_cases_that_the_change_removes_are_named(project, critical, code, key):
    kept = {"id": "kept", "says": ["done"]}
    project.suite(kept)
    project.write("base/suite.yaml", json.dumps([kept, {"id": "gone", "critical": critical}]))
    for name in ("agent", "base/agent"):
        project.agent("def solve(task): return 'done'", name)
    verdict = project.run("--against", "agent:solve", "--against-in", "base", code=code)
    assert any("removes 1" in reason and "gone" in reason for reason in verdict[key])
