"""Appends are refused, reads go on, a delete works, and no restart is needed."""

import base64
import json
import os
import random
import subprocess
import sys
from contextlib import closing, suppress

import apsw
import grpc
import pytest

from dreamd_server.errors import CannotStart, Exhausted
from dreamd_server.store import erasing, records
from dreamd_server.store.database import Statement
from dreamd_server.store.sqlite.database import open_file, open_in_memory
from tests.chat import answer, user
from tests.faults.processes import require_linux
from tests.faults.rig import Rig, tasks
from tests.needs import require
from tests.sidecar import Sidecar, refused
from tests.store_formats.test_first_release import unpacked

_random = random.Random(0)


def noise(size=60_000):
    """A task that does not compress."""
    return [user(base64.b64encode(_random.randbytes(size)).decode()), answer("Noted.")]


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", folder]
    require(sys.platform == "linux" and not subprocess.run(mount, capture_output=True).returncode, "needs to mount")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def take_all_space(path):
    with suppress(OSError), open(path, "wb", buffering=0) as file:
        while file.write(bytes(4_096)):
            pass


def fill(sidecar):
    """Appends until one is refused, and returns the sessions that were acknowledged."""
    kept = {}
    for number in range(1_000):
        try:
            sidecar.append(f"s{number}", messages := noise())
        except grpc.RpcError as error:
            assert (error.code(), "full" in error.details()) == (grpc.StatusCode.RESOURCE_EXHAUSTED, True)
            with refused("NOT_FOUND"):
                sidecar.session(f"s{number}")
            return kept
        kept[f"s{number}"] = messages
    raise AssertionError("the store never filled up")


def assert_readable(sidecar, kept):
    for session_id, messages in kept.items():
        assert [json.loads(message.json) for message in sidecar.history(session_id)] == messages
        assert sidecar.prompt(session_id) == messages
    assert sidecar.get("/readyz") == "OK\n"


@pytest.mark.parametrize("store", ["disk", "memory"])
def test_a_full_store_refuses_appends_until_sessions_are_deleted(store, request, start_sidecar):
    where = request.getfixturevalue("small_disk") / "dreamd.db" if store == "disk" else "memory"
    sidecar = start_sidecar(store=where, memory_store_mb=4, tokenizer="estimate")
    kept = fill(sidecar)
    assert len(kept) > 50
    assert_readable(sidecar, kept)
    for session_id in list(kept)[:10]:
        assert sidecar.call("DeleteSession", session_id).existed
        del kept[session_id]
    for number in range(5):
        kept[f"later{number}"] = noise()
        sidecar.append(f"later{number}", kept[f"later{number}"])
    if store == "disk":
        sidecar.restart()
    assert_readable(sidecar, kept)


def test_a_disk_that_another_program_fills_recovers_without_a_restart(small_disk):
    sidecar = Sidecar(small_disk, tokenizer="estimate")  # so its log is on the full disk too
    try:
        sidecar.start().append("first", first := noise())
        take_all_space(small_disk / "other")
        kept = {"first": first} | fill(sidecar)
        with refused("RESOURCE_EXHAUSTED", "full"):
            sidecar.append("first", noise(500_000))
        assert_readable(sidecar, kept)
        (small_disk / "other").unlink()
        sidecar.append("later", later := noise())
        sidecar.restart()
        assert_readable(sidecar, kept | {"later": later})
    finally:
        sidecar.kill()


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_sidecar_starts_reads_and_deletes_on_a_volume_with_no_room_at_all(small_disk, start_sidecar, ending):
    sidecar = start_sidecar(store=small_disk / "dreamd.db", tokenizer="estimate")
    kept = {f"s{number}": noise() for number in range(3)}
    for session_id, messages in kept.items():
        sidecar.append(session_id, messages)
    for number in range(2):
        sidecar.append(f"large{number}", noise(1_500_000), policy={"max_context_tokens": 10**6})
    sidecar.await_index()
    sidecar.call("DeleteSession", "none")  # moves those from the WAL to the file, which the reserve is too small for
    for number in range(2):  # the second time, the reserve must have been taken back
        getattr(sidecar.process, ending)()
        sidecar.process.communicate()
        take_all_space(small_disk / f"other{number}")
        sidecar.start()
        assert_readable(sidecar, kept)
        assert sidecar.call("DeleteSession", f"large{number}").existed
        kept[f"later{number}"] = noise()
        sidecar.append(f"later{number}", kept[f"later{number}"])
    assert_readable(sidecar, kept)


def test_a_message_larger_than_the_room_left_is_overwritten_when_deleted(small_disk):
    with closing(open_file(path := small_disk / "dreamd.db")) as database:
        Rig(database).append("other", tasks(2))
        key = records.reserve_key(database)
        row = (key, 1, 0, None, None, b"", b"4111-1" * 500_000, None, None, None)
        database.write([Statement("insert_message", [row])])
        database.scrub()
        take_all_space(small_disk / "other")
        erasing.erase(database, key)
        database.scrub()
        assert not any(b"4111-1" in file.read_bytes() for file in small_disk.glob(f"{path.name}*"))
        assert Rig(database).history("other") == tasks(2)


def test_a_store_that_cannot_be_migrated_for_lack_of_room_says_so_and_stays_whole(small_disk):
    old = unpacked("store.db")
    (path := small_disk / "dreamd.db").write_bytes(old)
    take_all_space(other := small_disk / "other")
    for freed in (0, 40_000):
        os.truncate(other, other.stat().st_size - freed)
        with pytest.raises(CannotStart, match="volume is full"):
            open_file(path)
        with closing(
            apsw.Connection(f"file:{path}?immutable=1", apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI)
        ) as left:
            assert left.pragma("user_version") == 1
    os.truncate(other, other.stat().st_size - 2**20)
    with closing(open_file(path)) as database:
        assert Rig(database).history("chat")
        assert Rig(database).sessions.delete("chat")


def test_a_limit_on_file_size_counts_as_a_full_disk(start_sidecar):
    require_linux()
    import resource

    sidecar = start_sidecar(tokenizer="estimate")
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
    kept = fill(sidecar)
    assert_readable(sidecar, kept)
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    sidecar.append("later", later := noise())
    sidecar.restart()
    assert_readable(sidecar, kept | {"later": later})


def test_an_indexed_session_can_be_deleted_from_a_store_that_is_full_to_the_last_page():
    rig = Rig(open_in_memory(1))
    rig.append("indexed", tasks(30))
    rig.append("other", tasks(30))
    rig.drain()
    for size in (20_000, 2_000, 10):
        with pytest.raises(Exhausted):
            for number in range(10_000):
                rig.append(f"s{size}-{number}", noise(size))
    assert rig.sessions.delete("indexed")
    rig.append("later", noise(10))
    assert rig.history("other") == tasks(30)


def test_one_session_that_fills_the_disk_can_be_deleted(small_disk):
    with closing(open_file(small_disk / "dreamd.db")) as database:
        rig = Rig(database)
        with pytest.raises(Exhausted):
            for _ in range(1_000):
                rig.append("s", noise(), policy={"dream_tokens": 10**9})
        assert os.path.getsize(small_disk / "dreamd.db") > 5 * 2**20
        assert rig.sessions.delete("s")
        database.scrub()
        rig.append("later", noise(1_000_000))
