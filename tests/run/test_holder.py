"""The one process that has the store."""

import json
import os
import re
import signal
import ssl
import stat
import threading
from pathlib import Path

import trustme

from tests import vocabulary
from tests.agents import rules
from tests.agents.provider import Provider
from tests.run.rig import PUPPET, RUN
from tests.sidecar import eventually


def keys(provider):
    return [request.headers["authorization"].removeprefix("Bearer ") for request in provider.requests]


def compact(run):
    """Goes on until a call is sent shorter. Returns what the closing line should say, by the replies' headers."""
    headers = [run.ask("long_chat()") for _ in range(8)]

    def savings():
        headers.append(run.ask("chat()"))
        sizes = re.findall(r"^compacted.* history_tokens=(\d+); context_tokens=(\d+)", "\n".join(headers), re.M)
        saved = sum(int(history) - int(context) for history, context in sizes)
        return saved > 0 and f"compacted {len(sizes)} of {len(headers)} model calls; {saved:,} tokens of messages"

    return f"dreamd: {eventually(savings)} were not sent."


def test_runs_at_once_share_a_holder_that_ends_after_the_last_and_keep_their_upstreams(user, provider, other_provider):
    first, second = user.start(), user.start(OPENAI_BASE_URL=f"{other_provider.url}/v1")
    first.ask("chat(key='first')")
    second.ask("chat(key='second')")
    holder = user.holder.pid
    assert first.finish() == "dreamd: nothing was saved in 1 model call.\n"
    second.ask("chat(key='second')")
    assert user.holder.pid == holder
    assert second.finish() == "dreamd: nothing was saved in 2 model calls.\n"
    eventually(lambda: user.holder.has_ended)
    assert (keys(provider), keys(other_provider)) == (["first"], ["second", "second"])


def test_a_run_says_that_its_holder_had_to_estimate_tokens(user, tmp_path):
    run = user.start(DREAMD_TOKENIZER="", PYTHONPATH=vocabulary.out_of_reach(tmp_path))
    run.ask("chat()")
    assert "vocabulary did not load" in run.finish()


def test_a_run_that_starts_as_the_holder_ends_gets_the_next_one(user):
    run = user.start()
    for _ in range(3):
        assert run.ask("chat()")
        ending, run = run, user.start()
        assert ending.finish() == "dreamd: nothing was saved in 1 model call.\n"


def test_a_killed_holder_fails_only_the_call_in_flight_and_loses_no_count(user, provider):
    first, second, arrived, killed = user.start(), user.start(), threading.Event(), threading.Event()
    first.ask("chat()")
    second.ask("chat()")
    provider.answer = lambda request: (arrived.set(), killed.wait(), "Done.")[-1]
    second.tell("chat()")
    arrived.wait()
    os.kill(user.holder.pid, signal.SIGKILL)
    assert second.answer() in ("RemoteDisconnected", "ConnectionResetError")
    killed.set()
    assert first.ask("chat()") and second.ask("chat()")
    assert first.finish() == "dreamd: nothing was saved in 2 model calls.\n"


def test_the_holder_ends_after_a_run_that_was_killed(user):
    run = user.start()
    run.ask("chat()")
    os.killpg(run.process.pid, signal.SIGKILL)
    eventually(lambda: user.holder.has_ended)


def test_the_store_is_the_users_alone_and_the_holder_has_no_key(user):
    user.data.mkdir(0o755, parents=True)
    run = user.start(OPENAI_API_KEY="openai-secret", ANTHROPIC_API_KEY="anthropic-secret")
    run.ask("chat()")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [user.data, *user.data.iterdir()]}
    assert "dreamd.db" in modes
    assert [name for name, mode in modes.items() if mode & 0o077] == []
    assert b"secret" not in Path(f"/proc/{user.holder.pid}/environ").read_bytes()


def test_a_long_conversation_is_compacted_and_can_be_looked_at_during_and_after_its_run(user):
    user.environment |= {"DREAMD_TOKEN": "for another sidecar", "DREAMD_STORE": "elsewhere.db"}
    user.environment |= {"DREAMD_TENANT": "not a name", "DREAMD_TENANTS_FILE": "missing"}
    run = user.start()
    closing = compact(run)
    (session,) = json.loads(user.dreamd("sessions", "--runs", "--json").stdout)
    assert session["labels"]["agent"] == Path(PUPPET[0]).name
    assert run.finish().startswith(closing)
    eventually(lambda: user.holder.has_ended)
    assert "north dock" in user.dreamd("search", "--runs", session["session_id"], "north dock").stdout
    assert user.dreamd("delete", "--runs", session["session_id"]).returncode == 0
    assert json.loads(user.dreamd("sessions", "--runs", "--json").stdout) == []
    eventually(lambda: user.holder.has_ended)


def test_a_run_with_other_settings_gets_a_holder_of_its_own_and_says_so(user):
    first = user.start(HTTPS_PROXY="http://127.0.0.1:1", DREAMD_KEEP_TASKS="2")
    first.ask("chat()")
    second = user.start()
    assert second.ask("chat()")
    assert second.finish().splitlines()[0] == (
        "dreamd: This run's sessions are kept in memory only, "
        "since a run in progress has another DREAMD_KEEP_TASKS, HTTPS_PROXY."
    )


def test_an_empty_proxy_ttl_reaches_the_holder_so_that_nothing_expires(user):
    run = user.start(DREAMD_PROXY_TTL="")
    run.ask("chat()")
    assert b"DREAMD_PROXY_TTL=" in Path(f"/proc/{user.holder.pid}/environ").read_bytes().split(b"\0")


def test_only_a_run_expires_conversations(user):
    def stored():
        return json.loads(user.dreamd("sessions", "--runs", "--json").stdout)

    run = user.start()
    compact(run)
    run.finish()
    eventually(lambda: user.holder.has_ended)

    user.environment["DREAMD_PROXY_TTL"] = "0.05s"
    for _ in range(2):
        assert len(stored()) == 1
        eventually(lambda: user.holder.has_ended)
    user.start().ask("1")
    eventually(lambda: not stored())


def test_a_store_that_cannot_be_opened_leaves_the_run_its_compaction(user):
    user.data.mkdir(parents=True)
    (user.data / "dreamd.db").write_text("no database " * 1_000)
    run = user.start()
    compact(run)
    assert "kept in memory only, since " in run.finish()


def test_a_store_that_is_lost_with_its_holder_leaves_the_run_its_calls(user):
    run = user.start()
    run.ask("chat()")
    (user.data / "dreamd.db").rename(user.home / "gone.db")
    (user.data / "dreamd.db").mkdir()
    user.holder.kill()
    assert run.ask("chat()")
    assert "2 model calls. This run's sessions are kept in memory only" in run.finish()


def test_a_holder_that_cannot_start_leaves_the_user_their_agent(user, provider):
    run = user.start(DREAMD_KEEP_TASKS="many")
    assert (run.ask("os.environ['OPENAI_BASE_URL']"), run.ask("chat()")) == (f"{provider.url}/v1", "")
    (said,) = run.finish().splitlines()
    assert "runs without dreamd: " in said and "keep-tasks" in said


def test_a_run_inside_another_goes_straight_to_the_upstream_that_it_would_have_used(user, provider, other_provider):
    inherited = user.start([*RUN, *PUPPET])
    changed = user.start(["env", f"OPENAI_BASE_URL={other_provider.url}/v1", *RUN, *PUPPET])
    for run, key in ((inherited, "inherited"), (changed, "changed")):
        run.ask(f"chat(key={key!r})")
        inner, outer = run.finish().splitlines()
        assert ("1 model call" in inner, "no model call" in outer) == (True, True)
    assert (keys(provider), keys(other_provider)) == (["inherited"], ["changed"])


def test_the_command_reaches_its_door_past_the_users_http_proxy(user):
    run = user.start(http_proxy="http://127.0.0.1:1", no_proxy="inner.example")
    assert run.ask("[os.environ['NO_PROXY'], os.environ['no_proxy']]") == ["inner.example,127.0.0.1"] * 2


def test_the_base_url_of_an_earlier_run_leads_nowhere_on_a_port_that_is_used_again(user, provider):
    earlier, later = user.start(), user.start()
    stale, url = (run.ask("os.environ['OPENAI_BASE_URL']") for run in (earlier, later))
    reused = "/".join([*url.split("/")[:3], *stale.split("/")[3:]])
    later.ask(f"os.environ.update(OPENAI_BASE_URL={reused!r})")
    assert (later.ask("chat()"), provider.requests) == ("HTTPError", [])


def test_an_authority_that_one_run_trusts_is_trusted_for_that_run_alone(user):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(user.home / "office.pem")
    with Provider(tls=tls) as provider:
        user.environment["OPENAI_BASE_URL"] = f"{provider.url}/v1"
        user.start(NODE_EXTRA_CA_CERTS="office.pem").ask("chat(key='trusting')")
        assert user.start().ask("chat(key='wary')") == "HTTPError"
        assert keys(provider) == ["trusting"]


def test_a_run_says_when_its_conversation_has_outgrown_the_model(user, provider):
    provider.window = 60_000
    run = user.start()
    for _ in range(8):
        run.ask("long_chat()")
    assert "may no longer fit its model without dreamd" in run.finish()


def test_a_run_says_when_a_call_fell_back(user, monkeypatch):
    run = user.start()
    compact(run)
    refusal = {"error": {"message": "No memories here."}}
    monkeypatch.setattr(rules, "refusal", lambda api, body, *_: refusal if "<memory>" in json.dumps(body) else None)
    assert run.ask("chat()").startswith("original")
    assert " 1 fell back " in run.finish()
