"""The options with which a command reaches a running sidecar."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import dreamd


@dataclass(frozen=True)
class Connection:
    """What was given on the command line. The client fills the rest from the environment."""

    address: str | None
    token_file: str | None
    tls_ca: str | None
    tls_client_cert: str | None
    tls_client_key: str | None

    def open(self, retry_seconds: float = 0.5, timeout: float = 30) -> "dreamd.Client":
        """A person at a terminal wants to hear quickly that nothing is listening, so retries are short."""
        import dreamd

        return dreamd.Client(**vars(self), retry_seconds=retry_seconds, timeout=timeout)


def _to_runs(held: ExitStack) -> Connection:
    """Keeps the process that has that store alive, and starts it if no run has."""
    from dreamd_server.cli.running.channel import Hello
    from dreamd_server.cli.running.folder import users_folder
    from dreamd_server.cli.running.joining import join
    from dreamd_server.cli.running.variables import without_outer_run

    folder = users_folder()
    held.enter_context(join(folder, without_outer_run(os.environ), Hello()))
    return Connection(folder.grpc_address, "", "", "", "")


ADDRESS_HELP = "HOST:PORT or unix:PATH of the sidecar.  [default: $DREAMD_ADDRESS, or 127.0.0.1:50051]"
# There is no --token: a command line is visible to every user of the machine.
_FILE_HELP = {
    "--token-file": "A file that holds the token.  [default: $DREAMD_TOKEN, or $DREAMD_TOKEN_FILE]",
    "--tls-ca": "PEM authority of the sidecar's certificate; turns TLS on.  [default: $DREAMD_TLS_CA]",
    "--tls-client-cert": "PEM certificate, for mutual TLS.  [default: $DREAMD_TLS_CLIENT_CERT]",
    "--tls-client-key": "PEM private key of that certificate.  [default: $DREAMD_TLS_CLIENT_KEY]",
}


def connection_options(address_help: str = ADDRESS_HELP) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the options to a command, which gets them as one argument, `connection`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_connection(**options: Any) -> None:
            connection = Connection(**{field.name: options.pop(field.name) for field in fields(Connection)})
            with ExitStack() as held:
                if options.pop("runs"):
                    if connection.address:
                        raise click.UsageError("give --runs or --address, not both")
                    connection = _to_runs(held)
                command(connection=connection, **options)

        for flag, help in reversed(_FILE_HELP.items()):
            click.option(flag, metavar="FILE", help=help)(with_connection)
        click.option("--runs", is_flag=True, help="Use the store of `dreamd run`.")(with_connection)
        return click.option("--address", metavar="ADDRESS", help=address_help)(with_connection)

    return decorate
