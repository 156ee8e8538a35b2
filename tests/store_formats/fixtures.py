"""The folders that write.py has made, each with what one version stored and what it then served."""

import gzip
from pathlib import Path

FIXTURES = sorted(path.parent for path in Path(__file__).parent.glob("*/postgres.sql.gz"))
OF_SCHEMA_1 = Path(__file__).parent / "1-full"


def unpacked(fixture, name):
    return gzip.decompress((fixture / f"{name}.gz").read_bytes())


def sqlite_copy(fixture, folder):
    for name in ("store.db", "store.db-wal"):
        (folder / name).write_bytes(unpacked(fixture, name))
    return folder / "store.db"
