from tests.store.conftest import database, open_store, pod, postgres  # noqa: F401
