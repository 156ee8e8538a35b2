from tests.proxy.conftest import provider, start_proxy  # noqa: F401
from tests.store.conftest import database, open_store, pod, postgres  # noqa: F401
