"""A real Prometheus on loopback, which scrapes and evaluates every second."""

import json
from contextlib import contextmanager
from urllib.parse import urlencode

import yaml

from tests.deploy.programs import fetch, program, running
from tests.ports import free_port


@contextmanager
def scraping(folder, configuration, targets):
    """Once so many targets are up, gives a function from an expression to its series' labels and values."""
    address, intervals = f"127.0.0.1:{free_port()}", {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (folder / "config").write_text(yaml.safe_dump(configuration | {"global": intervals}))
    flags = [f"--config.file={folder}/config", f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"]

    def query(expression):
        reply = json.loads(fetch(f"http://{address}/api/v1/query?{urlencode({'query': expression})}"))
        assert not reply.get("warnings")
        return [(series["metric"], float(series["value"][1])) for series in reply["data"]["result"]]

    with running([program("prometheus"), *flags], folder / "prometheus.log", lambda: len(query("up == 1")) == targets):
        yield query
