import json

import pytest
from click.testing import CliRunner

import dreamd
from dreamd_server.cli import main
from tests.client import empty_sidecar

own_sidecar, sidecar = empty_sidecar.own_sidecar, empty_sidecar.sidecar


@pytest.fixture
def client(sidecar):
    with dreamd.Client(sidecar.address) as client:
        yield client


@pytest.fixture
def run(sidecar):
    """Runs a command against the sidecar, in this process."""

    def run(*arguments, exit_code=0, env=None, input=None):
        result = CliRunner().invoke(
            main,
            [*map(str, arguments), "--address", sidecar.address],
            env={"COLUMNS": "120"} | (env or {}),
            input=input,
            catch_exceptions=False,
        )
        assert result.exit_code == exit_code, result.output
        return result

    return run


@pytest.fixture
def run_json(run):
    return lambda *arguments, **options: json.loads(run(*arguments, "--json", **options).stdout)
