"""Writes the fixture of a version: `python -m tests.store_formats.write tests/store_formats/NAME [CHECKOUT]`.

The sidecar runs from CHECKOUT, by default this one. It is killed at the end, so the SQLite file comes with its WAL.
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

from tests import vocabulary
from tests.model_server import ModelServer
from tests.ports import free_port
from tests.postgres.servers import Postgres
from tests.proxy.provider import Provider
from tests.sidecar import Sidecar
from tests.store_formats import story


def _written(checkout, folder, **settings):
    """What the sidecar served in the end, and its export."""
    has_version_2 = any(checkout.glob("server/dreamd_server/store/sqlite/migrations/002_*"))
    with ModelServer() as model, Provider() as provider:
        if has_version_2:
            settings |= {"proxy_listen": f"127.0.0.1:{free_port()}", **provider.settings}
        sidecar = Sidecar(folder, PYTHONPATH=f"{checkout}/server:{checkout}/clients/python", **settings)
        try:
            story.write(sidecar.start(), model, has_version_2)
            served = story.served(sidecar)
            lines = [line for id in served for part in sidecar.call("ExportSession", id) for line in part.lines]
        finally:
            sidecar.kill()
    return json.dumps(served).encode(), "".join(f"{line}\n" for line in lines).encode()


def main(target, checkout=Path(__file__).parents[2]):
    if target.exists():
        sys.exit(f"{target} exists, and a fixture is never rewritten")
    vocabulary.provide()
    files = {}
    with tempfile.TemporaryDirectory() as name, Postgres() as postgres:
        folder, database = Path(name), postgres.create_database()
        files["store.served.json"], files["export.jsonl"] = _written(checkout, folder)
        files |= {f"store.db{ending}": (folder / f"dreamd.db{ending}").read_bytes() for ending in ("", "-wal")}
        files["postgres.served.json"], _ = _written(checkout, folder, store=postgres.url(database))
        files["postgres.sql"] = postgres.dump(database)
    target.mkdir()
    for name, data in files.items():
        (target / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
