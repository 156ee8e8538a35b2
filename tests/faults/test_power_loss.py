"""kill -9 keeps the page cache, so it cannot show a missing fsync. Here only what was synced survives."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp

import apsw
import pytest

from dreamd_server.store.sqlite.database import SqliteDatabase, open_file
from tests.chat import user
from tests.faults.rig import Rig, tasks


class Disk(apsw.VFS):
    """Notes each file's bytes as of its last sync."""

    def __init__(self, folder):
        self.folder, self.synced = folder, {}
        super().__init__("noting", apsw.vfs_names()[0], makedefault=True)

    def xOpen(self, name, flags):
        return File(self, name, flags)

    def after_power_loss(self, synced=None):
        folder = Path(mkdtemp(dir=self.folder))
        for name, data in (synced or self.synced).items():
            (folder / name).write_bytes(data)
        return closing(open_file(folder / "live.db"))


class File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("unix", name, flags)
        self._disk, self._path = disk, Path(name.filename() if isinstance(name, apsw.URIFilename) else name or "")

    def xSync(self, flags):
        super().xSync(flags)
        if self._path.parent == self._disk.folder and not self._path.name.endswith("-journal"):
            self._disk.synced = self._disk.synced | {self._path.name: self.xRead(self.xFileSize(), 0)}


@pytest.fixture
def disk(tmp_path):
    disk = Disk(tmp_path.resolve())
    yield disk
    disk.unregister()


@pytest.fixture
def rig(disk):
    with closing(open_file(disk.folder / "live.db")) as database:
        yield Rig(database)


def test_an_append_is_synced_before_it_is_acknowledged(disk, rig):
    sent = []
    for number in range(4):
        sent += (messages := tasks(2, f"round{number}-"))
        rig.append("s", messages)
        with disk.after_power_loss() as survivor:
            assert Rig(survivor).history("s") == sent
        rig.drain()  # which ends on a write that is not synced


def test_appends_that_share_a_commit_are_each_synced_before_their_answer(disk, rig):
    def append(number):
        rig.compactor.step()
        rig.append(f"s{number}", [user(f"Number {number}.")])
        return disk.synced

    with ThreadPoolExecutor(8) as threads:
        moments = list(threads.map(append, range(24)))
    for number, synced in enumerate(moments):
        with disk.after_power_loss(synced) as survivor:
            assert Rig(survivor).history(f"s{number}") == [user(f"Number {number}.")]


def test_a_rewind_and_a_delete_are_synced_too(disk, rig):
    rig.append("s", tasks(2))
    rig.sessions.rewind("s", 4)
    with disk.after_power_loss() as survivor:
        assert Rig(survivor).history("s") == tasks(1)
    rig.sessions.delete("s")
    with disk.after_power_loss() as survivor:
        assert Rig(survivor).history("s") is None


def write_without_syncing(monkeypatch):
    write = SqliteDatabase.write
    monkeypatch.setattr(SqliteDatabase, "write", lambda self, statements, durable=True: write(self, statements, False))


def test_the_simulation_loses_an_append_that_is_not_synced(disk, rig, monkeypatch):
    write_without_syncing(monkeypatch)
    rig.append("s", tasks(1))
    with disk.after_power_loss() as survivor:
        assert Rig(survivor).history("s") is None


def test_a_retry_is_on_disk_although_the_server_died_before_syncing_the_first_try(disk, monkeypatch):
    killed = disk.folder / "killed" / "live.db"
    with closing(open_file(killed)) as database, monkeypatch.context() as patch:
        write_without_syncing(patch)
        Rig(database).append("s", tasks(1), "request")
        for ending in ("", "-wal"):
            shutil.copy(f"{killed}{ending}", disk.folder)
    with closing(open_file(disk.folder / "live.db")) as database:
        Rig(database).append("s", tasks(1), "request")
        with disk.after_power_loss() as survivor:
            assert Rig(survivor).history("s") == tasks(1)
