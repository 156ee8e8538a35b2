"""Builds the image and runs it. It takes minutes, so pytest runs it only by name: pytest tests/deploy/check_image.py

It needs root, buildah and debootstrap. The base is made here from Debian's packages, so that nothing is pulled.
To save that time, name a folder that debootstrap has filled in the same way in IMAGE_BASE_FOLDER.
"""

import json
import os
import shutil
import signal
import ssl
import subprocess
from pathlib import Path

import pytest

import dreamd
from tests import chat, vocabulary
from tests.deploy.programs import DEPLOY, ROOT, fetch, program, run, running
from tests.ports import free_port
from tests.sidecar import eventually

pytestmark = pytest.mark.timeout(1_800)

# Run in a mount namespace of its own: a read-only root, with the writable places that a pod has.
MOUNT_AND_ENTER = """
set -e; root=$1 data=$2 user=$3; shift 3
mount --bind "$root" "$root"; mount -o remount,bind,ro "$root"
mount -t proc proc "$root/proc"; mount -t tmpfs tmpfs "$root/tmp"; mount --bind "$data" "$root/data"
mount --rbind /dev "$root/dev"; mount -t tmpfs tmpfs "$root/dev/shm"
exec chroot --userspec="$user" "$root" /usr/bin/env --ignore-environment --chdir=/data "$@"
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")

    def buildah(*arguments):
        storage = [f"--root={folder}/storage", f"--runroot={folder}/run", "--storage-driver=vfs"]
        return run("buildah", *storage, *arguments).strip()

    container = buildah("from", "scratch")
    base = Path(buildah("mount", container))
    if ready := os.environ.get("IMAGE_BASE_FOLDER"):
        run("cp", "--archive", f"{ready}/.", base)
    else:
        run("debootstrap", "--variant=minbase", "--include=python3,python3-venv,ca-certificates", "bookworm", base)
    # pip in the build trusts what this host trusts.
    shutil.copy(ssl.get_default_verify_paths().cafile, base / "etc/host-authorities.pem")
    (base / "etc/pip.conf").write_text("[global]\ncert = /etc/host-authorities.pem\n")
    buildah("commit", "--rm", container, "base")
    buildah(
        *("build", "--isolation=chroot", "--pull-never", f"--file={DEPLOY}/Dockerfile", "--tag=dreamd"),
        *("--build-arg=BASE=localhost/base", f"--build-context=vocabulary={vocabulary.provide()}", ROOT),
    )
    config = json.loads(buildah("inspect", "--type=image", "dreamd"))["OCIv1"]["config"]
    yield config, Path(buildah("mount", buildah("from", "--pull-never", "localhost/dreamd")))
    shutil.rmtree(folder)


@pytest.fixture
def inside(image, tmp_path):
    """Turns a command into one that runs in the image, as its user and with its variables."""
    config, root = image
    data, owner = tmp_path / "data", (root / "data").stat()
    data.mkdir()
    shutil.chown(data, owner.st_uid, owner.st_gid)
    entering = [program("unshare"), "--mount", "sh", "-c", MOUNT_AND_ENTER, "sh", root, data, config["User"]]
    return lambda *command: [*entering, *config["Env"], *command]


def test_entry_command_dreams_as_non_root_on_a_read_only_root(image, inside, tmp_path):
    (config, _), (address, ops) = image, (f"127.0.0.1:{free_port()}" for _ in range(2))
    command = inside(f"DREAMD_LISTEN={address}", f"DREAMD_OPS_LISTEN={ops}", *config["Entrypoint"], *config["Cmd"])
    with running(command, tmp_path / "log", lambda: fetch(f"http://{ops}/readyz")) as process:
        assert Path(f"/proc/{process.pid}").stat().st_uid == 10001
        with dreamd.Client(address) as client:
            session = client.session("dream")
            for label in ("first", "second", "third"):
                session.append(*chat.task(label, 9_000))
            eventually(lambda: not session.info().pending_checkpoints)
            context = session.context()
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    assert context.kinds[0] == "memory" and "Please check first." in context.messages[0]["content"]
    assert context.usage.context_tokens < context.usage.history_tokens / 2
    assert context.usage.tokenizer == "o200k_base"
    assert (tmp_path / "data/dreamd.db").exists()


def test_image_can_run_postgres_and_the_example_agent(inside):
    subprocess.run(inside("python", "-c", "import psycopg, psycopg_pool, dreamd, openai"), check=True)


def test_root_really_is_read_only(inside):
    assert "Read-only" in subprocess.run(inside("touch", "/var/tmp/x"), capture_output=True, text=True).stderr
