"""Plays a transcript into a session of its own, as an agent would have appended it."""

import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import cast

import dreamd
from dreamd_server.cli.replaying.figures import ModelCall, Playback, Prices, Savings
from dreamd_server.cli.settling import settle
from dreamd_server.core.billing import Side
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Role
from dreamd_server.transfer.logs.recording import Recording, Said


def _turns(story: list[Said]) -> Iterator[tuple[list[Said], bool]]:
    """What an agent appends at once, each with whether the model was called after it. Calls go with their results."""
    turn: list[Said] = []
    for message, following in zip_longest(story, story[1:]):
        turn.append(message)
        is_reply = message.role is Role.ASSISTANT
        if not following:
            yield turn, False
        elif message.pin or following.pin:
            yield turn, not is_reply and following.role is Role.ASSISTANT
            turn = []
        elif is_reply != (following.role is Role.ASSISTANT) and following.role is not Role.TOOL:
            yield turn, not is_reply
            turn = []


def _by_line(refusal: str, turn: list[Said]) -> str:
    """The sidecar numbers the messages of one append."""
    if about := re.match(r"message (\d+) ", refusal):
        return f"{turn[int(about[1]) - 1].where}: the message {refusal[about.end() :]}"
    return f"{turn[0].where}: {refusal}"


def _answered_calls(session: dreamd.Session) -> Iterator[ModelCall]:
    history_before = 0
    for call in session.calls():
        if bill := call.bill:
            yield ModelCall(
                last_sequence=call.last_sequence,
                history_tokens=call.history_tokens,
                context_tokens=call.context_tokens,
                cached_history_tokens=min(history_before, call.history_tokens),
                cached_context_tokens=call.stood_tokens,
                baseline=Side(bill.baseline.total, bill.baseline.cache_read, bill.baseline.cache_write),
                sent=Side(bill.sent.total, bill.sent.cache_read, bill.sent.cache_write),
                cache_break=call.cache_break or "none",
            )
            history_before = call.history_tokens


def play(
    client: dreamd.Client,
    name: str,
    recording: Recording,
    policy: dreamd.Policy,
    keep: bool,
    prices: Prices,
    advance: Callable[[int], None],
) -> Playback:
    format = cast(dreamd.Format, recording.format.name.lower())
    session = client.session(f"replay-{secrets.token_hex(8)}", format=format, labels={"source": "replay"}, **policy)
    over_budget, appended, is_ours = 0, 0, True
    try:
        for turn, calls_model in _turns(next(recording.stories())):
            try:
                if turn[0].pin:
                    session.pin(turn[0].pin, turn[0].message)
                else:
                    session.append(*(s.message for s in turn), expected_sequence=None if appended else 0)
            except dreamd.OverBudget:
                over_budget += calls_model
            except dreamd.Conflict:
                is_ours = False
                raise
            except dreamd.InvalidInput as error:
                raise InvalidInput(f"{name}, {_by_line(str(error), turn)}") from None
            appended += len(turn)
            info = settle(session)
            advance(len(turn))
        calls = list(_answered_calls(session))
        committed = [checkpoint for checkpoint in session.checkpoints() if checkpoint.state == "committed"]
    except BaseException:
        keep = False
        raise
    finally:
        if is_ours and not keep:
            with suppress(dreamd.Unavailable):
                session.delete()
    return Playback(
        file=name,
        conversation=recording.id,
        tool=recording.tool,
        is_estimated=True,
        format=format,
        tokenizer=info.usage.tokenizer,
        session_id=session.id if keep else None,
        messages=appended,
        usage=info.usage,
        checkpoints=len(committed),
        summarized_tokens=sum(each.source_tokens for each in committed if each.summarizer != "builtin"),
        summarizer_error=info.last_error,
        calls_over_budget=over_budget,
        calls=calls,
        savings=Savings.of(calls, prices),
    )
