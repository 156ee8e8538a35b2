"""A private PostgreSQL with a PgBouncer in front, on free loopback ports."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

from tests.needs import require
from tests.ports import free_port
from tests.sidecar import eventually

PASSWORD = "correct-horse-battery"
_SEARCHED = os.pathsep.join([*map(str, Path("/usr/lib/postgresql").glob("*/bin")), "/usr/sbin", os.environ["PATH"]])
_PROGRAMS = {
    name: shutil.which(name, path=_SEARCHED) for name in ("initdb", "postgres", "pgbouncer", "pg_dump", "psql")
}
# Neither runs as root. Popen's own `user=` would fork, which a process that uses gRPC does not always survive.
_AS_OWNER = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"] if os.geteuid() == 0 else []
_BOUNCER_SETTINGS = """
[databases]
* = host=127.0.0.1 port={port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {bouncer_port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
server_login_retry = 1
query_wait_timeout = 2
server_idle_timeout = 5
"""


def has_postgres():
    return find_spec("psycopg_pool") and all(_PROGRAMS.values())


def require_postgres():
    require(has_postgres(), "needs the postgres extra, and .ci/postgres.sh")


class Postgres:
    """dreamd's role owns its databases and has no other privilege, as at a hosted service."""

    _reused = None

    def __enter__(self):
        require_postgres()
        self.folder = Path(tempfile.mkdtemp(prefix="dreamd-postgres-"))
        self.port, self.bouncer_port = free_port(), free_port()
        if _AS_OWNER:
            shutil.chown(self.folder, "postgres")
        arguments = ["--no-sync", "--username=postgres", "--encoding=UTF8", "--locale=C", "data"]
        assert self._run("initdb", *arguments, "--auth-local=trust", "--auth-host=scram-sha-256").wait() == 0, self.log
        self.start()
        self.sql(f"CREATE ROLE dreamd LOGIN PASSWORD '{PASSWORD}'")
        (self.folder / "users").write_text(f'"dreamd" "{PASSWORD}"\n')
        (self.folder / "bouncer.ini").write_text(_BOUNCER_SETTINGS.format_map(vars(self)))
        self._bouncer = self._run("pgbouncer", "bouncer.ini")
        eventually(lambda: "process up" in self.log)
        return self

    def __exit__(self, *_):
        self._bouncer.kill()
        self._bouncer.wait()
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        self._server = self._run("postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", self.folder)
        eventually(self._is_up)

    def crash(self):
        """Stops without a checkpoint, so the next start recovers from the WAL."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def use_certificate(self, issued):
        """Turns TLS on, with a certificate from trustme."""
        file = self.folder / "server.pem"
        issued.private_key_and_cert_chain_pem.write_to_path(file)
        file.chmod(0o600)
        shutil.chown(file, self.folder.owner())
        for name, value in {"ssl_cert_file": file, "ssl_key_file": file, "ssl": "on"}.items():
            self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        eventually(lambda: self.sql("SHOW ssl") == [("on",)])

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def create_database(self, options=""):
        name = f"test_{secrets.token_hex(4)}"
        self.sql(f"CREATE DATABASE {name} OWNER dreamd TEMPLATE template0 {options}")
        return name

    def emptied_database(self):
        """The same one each time, which is far quicker than making another."""
        self._reused = self._reused or self.create_database()
        self.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION dreamd", self._reused)
        return self._reused

    def url(self, database, pooled=False, port=None):
        port = port or (self.bouncer_port if pooled else self.port)
        return f"postgresql://dreamd:{PASSWORD}@127.0.0.1:{port}/{database}"

    def connect(self, database="postgres"):
        """As the superuser."""
        import psycopg

        return psycopg.connect(host=str(self.folder), port=self.port, user="postgres", dbname=database, autocommit=True)

    def sql(self, text, database="postgres"):
        with self.connect(database) as connection:
            cursor = connection.execute(text)
            return cursor.fetchall() if cursor.description else None

    def dump(self, database):
        return subprocess.check_output([_PROGRAMS["pg_dump"], "--no-owner", self.url(database)])

    def restore(self, database, dump):
        command = [_PROGRAMS["psql"], "--quiet", "--no-psqlrc", "--set=ON_ERROR_STOP=1", self.url(database)]
        subprocess.run(command, input=dump, stdout=subprocess.DEVNULL, check=True)

    def _is_up(self):
        import psycopg

        assert self._server.poll() is None, self.log
        try:
            return self.sql("SELECT 1")
        except psycopg.OperationalError:
            return False

    def _run(self, program, *arguments):
        with open(self.folder / "log", "ab") as log:
            return subprocess.Popen(
                [*_AS_OWNER, _PROGRAMS[program], *arguments], cwd=self.folder, stdout=log, stderr=log
            )
