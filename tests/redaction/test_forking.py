import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, sys, threading
from spangate.redaction.scanner import SecretScanner

finder = Finder([], [], frozenset())
finder.scan(b"")
compiled = finder._scan_by_group
if sys.argv[1] == "True":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
if os.fork() == 0:
    print(finder._scan_by_group is not compiled, bool(finder.scan(b"ada@example.com")), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.parametrize("threaded", ["True", "False"])
def test_a_fork_compiles_anew_only_if_its_parent_had_threads(threaded):
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, threaded], text=True)
    assert printed.split() == [threaded, "True"]
