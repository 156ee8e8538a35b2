"""What the proxy's benchmark runs on: conversations, an upstream that answers at once, and the ways to reach it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from http.client import HTTPConnection
from pathlib import Path

from dreamd_server import tokens, transcripts
from dreamd_server.formats import Format, Role
from dreamd_server.sessions.proxied.listing import Listing
from tests.benchmarks import timing
from tests.deploy.programs import fetch, running
from tests.ports import free_port
from tests.proxy.provider import PATHS, Provider, events, request, said, stream
from tests.sidecar import eventually

MODELS = {Format.OPENAI_CHAT: "gpt-5", Format.OPENAI_RESPONSES: "gpt-5", Format.ANTHROPIC: "claude-sonnet-4-5"}
PAUSE_SECONDS = 0.03  # after each call, so that what a proxy does after its reply does not fall on the next one
_KEY = "sk-stand-in-key-of-the-benchmark"
_USAGE = 987_654_321  # holds the place of a reply's input tokens
_ISOLATED = "DREAMD_BENCH_ISOLATED"


def dumped(value):
    return json.dumps(value, separators=(",", ":")).encode()


@cache
def tokens_of(format, message_json):
    return Listing(format, [message_json]).tokens_from(0, tokens.by_name(tokens.EXACT).count)


@dataclass
class Conversation:
    name: str
    format: Format
    messages: list
    replies: list  # whether each message is the model's

    @classmethod
    def of_steps(cls, name, steps):
        messages = [message for step in steps for message in step]
        return cls(name, Format.OPENAI_CHAT, messages, [message["role"] == "assistant" for message in messages])

    @classmethod
    def of_file(cls, path):
        transcript = transcripts.load(path)
        format, recorded = transcript.format, transcript.messages
        if format is Format.ANTHROPIC:  # its system prompt is no message
            recorded = [each for each in recorded if each.role is not Role.SYSTEM]
        messages = [each.message for each in recorded]
        return cls(path.stem, format, messages, [each.role is Role.ASSISTANT for each in recorded])

    def calls(self):
        """The messages of each model call, and its reply."""
        for start in range(1, len(self.messages)):
            if self.replies[start] and not self.replies[start - 1]:
                end = start + [*self.replies[start:], False].index(False)
                yield self.messages[:start], self.messages[start:end]

    @property
    def tokens(self):
        return sum(tokens_of(self.format, dumped(message)) for message in self.messages)


def body_of(format, messages):
    """For Anthropic, with a cache marker that moves to the end, as agents send it."""
    if format is not Format.ANTHROPIC:
        return dumped(request(format, messages, model=MODELS[format], stream=True))
    *earlier, last = messages
    if isinstance(blocks := last["content"], list):
        last = last | {"content": [*blocks[:-1], blocks[-1] | {"cache_control": {"type": "ephemeral"}}]}
    return dumped(request(format, [*earlier, last], model=MODELS[format], stream=True, max_tokens=4096))


class Upstream(Provider):
    """It parses nothing, and its reply is made before the clock starts, so it costs the same on every path."""

    def will_say(self, format, reply=None, tokens_a_byte=0.25):
        if reply and format is not Format.OPENAI_RESPONSES:
            reply = reply[-1:]
            if format is Format.ANTHROPIC and isinstance(text := reply[0]["content"], str):
                reply = said(format, text)
        chunks = b"".join(events(format, reply or said(format, "Fine."), _USAGE))
        self.received.clear()
        self.script = lambda got: stream([chunks.replace(b"%d" % _USAGE, b"%d" % (len(got.raw) * tokens_a_byte))])


@dataclass
class Way:
    """One connection to the upstream, or to a proxy in front of it."""

    address: str
    prefixes: dict = field(default_factory=dict)  # of the path, by format
    headers: dict = field(default_factory=dict)
    outcome: str = ""  # what dreamd did with the last call

    def __post_init__(self):
        self._connection = HTTPConnection(self.address, timeout=300)

    def first_byte(self, format, body):
        """Seconds until the first byte of the reply's body. The rest is read too."""
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {_KEY}", **self.headers}
        started = time.perf_counter()
        self._connection.request("POST", self.prefixes.get(format, "") + PATHS[format], body, headers)
        response = self._connection.getresponse()
        first = response.read(1)
        seconds = time.perf_counter() - started
        rest = response.read()
        assert response.status == 200, (self.address, response.status, (first + rest)[:500])
        self.outcome = response.headers.get("x-dreamd", "").partition(";")[0]
        return seconds


@contextmanager
def dreamd_before(upstream):
    address = f"127.0.0.1:{free_port()}"
    with timing.running(proxy_listen=address, **upstream.settings) as sidecar:
        yield sidecar, address


def settle(sidecar):
    """Stands in for the seconds that a model takes."""
    time.sleep(PAUSE_SECONDS)
    eventually(lambda: not any(each.pending_checkpoints for each in sidecar.call("ListSessions").sessions), 900)


def isolate():
    """Starts this command again with only loopback and no variables, so that LiteLLM can reach nothing else."""
    if _ISOLATED not in os.environ:
        unshare = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
        environment = ["env", "-i", f"PATH={os.environ['PATH']}:/usr/sbin:/sbin", f"{_ISOLATED}=1"]
        environment += [f"PYTHONPATH={os.environ.get('PYTHONPATH', '')}"]
        shell = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        sys.exit(subprocess.call([*unshare, *environment, *shell, sys.executable, *sys.orig_argv[1:]]))


@contextmanager
def litellm_before(upstream, program):
    """Yields its two ways of passing a call on: by its list of models, and by its pass-through routes."""
    bases = {"openai": f"{upstream.url}/v1", "anthropic": upstream.url}
    models = [
        {
            "model_name": model,
            "litellm_params": {"model": f"{maker}/{model}", "api_base": bases[maker], "api_key": _KEY},
        }
        for maker, model in (("openai", MODELS[Format.OPENAI_CHAT]), ("anthropic", MODELS[Format.ANTHROPIC]))
    ]
    port = free_port()
    address = f"127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as home:
        config = Path(home, "config.yaml")
        config.write_text(json.dumps({"model_list": models}))
        environment = {"PATH": os.environ["PATH"], "HOME": home, "LITELLM_MASTER_KEY": _KEY}
        environment |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
        for maker in ("OPENAI", "ANTHROPIC"):
            environment |= {f"{maker}_API_BASE": upstream.url, f"{maker}_API_KEY": _KEY}
        command = [program, "--config", config, "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
        command += ["--keepalive_timeout", "3600"]
        routes = dict.fromkeys(Format, "/openai_passthrough") | {Format.ANTHROPIC: "/anthropic"}
        is_ready = partial(fetch, f"http://{address}/health/liveliness")
        with running(command, Path(home, "log"), is_ready, seconds=300, env=environment):
            yield {"LiteLLM, by model": Way(address), "LiteLLM, pass-through route": Way(address, routes)}


def rss_mib(pid):
    """Of a process and all its descendants."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = [
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20 + sum(map(rss_mib, children))
