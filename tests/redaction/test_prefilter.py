"""The prefilter in a forked process."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, sys, threading
from spangate.redaction.prefilter import Prefilter

prefilter = Prefilter([], [])
prefilter.expect_spans(1000)
prefilter.may_span_hold_secret(b"")
compiled = prefilter._full_set.compiled
if sys.argv[1] == "True":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
if os.fork() == 0:
    still_matches = prefilter.may_span_hold_secret(b"ada@example.com")
    print(prefilter._full_set.compiled is not compiled, still_matches, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.parametrize("threaded", ["True", "False"])
def test_a_fork_compiles_again_only_if_its_parent_had_threads(threaded):
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, threaded], text=True)
    assert printed.split() == [threaded, "True"]
