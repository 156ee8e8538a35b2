"""What a context must keep of the providers' own shapes. Each check yields the rules that came into play."""

import json
import re

from tests.core.rig import bodies
from tests.core.speakers import ANTHROPIC
from tests.model import oracle
from tests.model.promises import texts


def check_all(conversation, context):
    for check in (_fillers, _markers, _state, _summary, _running_calls, _approvals, _signs):
        yield from check(conversation, context)


def markers_in(conversation):
    return sum(len(oracle.lifetimes(said.message)) for said in conversation.log if "cache_control" in said.json)


def _served(conversation, context):
    return [(m, conversation.log[m.sequence - 1]) for m in (*context.system, *context.messages) if m.sequence]


def _fillers(conversation, context):
    """Only a call that was abandoned gets one."""
    for message in context.messages:
        if message.kind.name == "FILLER":
            ids = re.findall(r'"(?:tool_call_id|call_id|tool_use_id)": ?"(.*?)"', message.json)
            assert set(ids) <= set(conversation.end.abandoned), "a call has a filler, though it was not abandoned"
    return ()


def _markers(conversation, context):
    """The oracle refuses too many. No more than that may go, and never the newest."""
    if not markers_in(conversation):
        return
    whole = [(m, said) for m, said in _served(conversation, context) if m.kind.name == "VERBATIM"]
    pairs = [(m, oracle.lifetimes(json.loads(m.json)), oracle.lifetimes(said.message)) for m, said in whole]
    kept, logged = sum(len(oracle.lifetimes(json.loads(t))) for t in texts(context)), sum(len(p[2]) for p in pairs)
    assert kept >= min(logged, oracle.MOST_MARKERS), "a cache marker is gone, though there is room for it"
    assert all([has for m, has, had in pairs if had and not m.leads][-1:]), "the newest cache marker is gone"
    if logged > kept:
        yield "marker moved"
    if any(len(has) == len(had) and has != had for _, has, had in pairs):
        yield "marker shortened"


def _state(conversation, context):
    if not (states := conversation.states):
        return
    if conversation.is_models_turn and not conversation.end.search:
        wanted = oracle.in_effect(said.message for said in states)
        assert oracle.in_effect(bodies(context.messages)) == wanted, "promise 5: other settings or tools are in effect"
    served = _served(conversation, context)
    leading = [said.pin for m, said in served if said.kind == "state" and m.leads]
    assert len(leading) == len(set(leading)), "state that was superseded leads"
    for at, (message, said) in enumerate(served):
        if said.kind == "state" and not message.leads:
            replies = [m.sequence for m, other in served[at:] if other.kind in ("answer", "calls")]
            assert min(replies, default=message.sequence) >= message.sequence, "state stands ahead of an earlier reply"
            yield "state in place"
    if leading:
        yield "state leads"


def _summary(conversation, context):
    if not (sequence := conversation.last_summary):
        return
    summary = conversation.log[sequence - 1].summary
    blocks = [(at, block) for at, message in enumerate(bodies(context.messages)) for block in oracle.blocks(message)]
    found = [at for at, block in blocks if oracle.is_summary(block) and block["content"] == summary]
    assert len(found) == 1, "the provider's latest summary is not there once"
    hidden = "".join(message.json for message in context.messages[: found[0]])
    assert not any(said.text in hidden for said in conversation.pins.values()), "promise 5: a summary hides a pin"
    assert "<memory>" not in hidden, "promise 7: a summary hides the memory"
    yield "summary in place" if found[0] else "summary first"


def _running_calls(conversation, context):
    """Their results stand as results for as long as they can."""
    log, served = conversation.log, _served(conversation, context)
    jobs = {id: sequence for sequence, said in enumerate(log, 1) for id in said.starts if id.startswith("job_")}
    if not jobs:
        return
    calls = "".join(message.json for message, said in served if said.kind == "calls")
    for message, said in served:
        for id in set(said.late).intersection(jobs):
            has_ended = any(id in earlier.ends for earlier in log[: message.sequence - 1])
            stands = f'"{id}"' in message.json
            assert stands or "<late_tool_result>" in message.json, "a running call's result is not marked as data"
            if not any(other.loads for other in log[jobs[id] - 1 :]):  # else its round may be shown for that alone
                assert stands == (id in calls and not has_ended), "a running call's result is quoted needlessly"
            yield "result of a running call " + ("stands" if stands else "quoted")


def _approvals(conversation, context):
    """The oracle refuses one without its request. With it, each stays."""
    shown = {message.sequence: message.json for message in context.messages}
    asked = {id: sequence for sequence, said in enumerate(conversation.log, 1) for id in said.starts}
    for sequence, said in enumerate(conversation.log, 1):
        if not (id := said.message.get("approval_request_id")):
            continue
        if asked[id] not in shown:
            yield from ["approval gone"] * (sequence in shown)
        elif not any(other.loads for other in conversation.log[asked[id] :]):
            assert id in shown.get(sequence, ""), "an approval is gone, though its request is there"
            yield "approval stands"


def _signs(conversation, context):
    """Of rules that the oracle checks by itself."""
    if not conversation.is_models_turn:
        return
    request = "".join(texts(context))
    fillers = "".join(message.json for message in context.messages if message.kind.name == "FILLER")
    yield from (sign for sign in ("item_reference", "browser_state") if sign in request)
    yield from (f"filler: {sign}" for sign in ("toolset_name", "settings change") if sign in fillers)
    roles = "".join(message.get("role", "-")[0] for message in bodies(context.messages))
    if conversation.speaker is ANTHROPIC and "ss" in roles:
        yield "system messages in a row"
    if any(said.kind == "pause" and said.message["content"] == "" for said in conversation.log[-2:]):
        yield "blank reply"
