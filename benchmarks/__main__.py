"""Run every benchmark, or those named: `python -m benchmarks [NAME...]`."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import PeerNotInstalled

SHORT_NAMES = {"logs": "agent_logs"}

names = sys.argv[1:] or [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if not module.name.startswith("_")
]
sys.argv[1:] = []
for name in names:
    if main := getattr(import_module(f"benchmarks.{SHORT_NAMES.get(name, name)}"), "main", None):
        print(f"## {name}\n", flush=True)
        try:
            main()
        except PeerNotInstalled as error:
            print(error, flush=True)
