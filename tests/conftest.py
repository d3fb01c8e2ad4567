import os

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Tests neither touch the user's key nor send to a collector that the user has set up.
os.environ["SPANGATE_KEY"] = "a key that only the tests use"
os.environ["SPANGATE_RECORDING_KEY"] = "another key that only the tests use"
for name in [name for name in os.environ if name.startswith("OTEL_")]:
    del os.environ[name]
