from tests.assembly.spans import *  # noqa: F403  # TEMP
