from tests.scoring.judge.conftest import server  # noqa: F401  # TEMP
