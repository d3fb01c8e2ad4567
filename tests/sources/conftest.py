from tests.store.conftest import folder, patient_close, small_sizes, store  # noqa: F401
