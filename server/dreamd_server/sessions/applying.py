"""What a write does to its session, in order, once it has been checked and planned."""

from dreamd_server.core import learning
from dreamd_server.formats import Role
from dreamd_server.sessions import moving, specs, syncing
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.ledger import Ledger
from dreamd_server.sessions.proxied import calls
from dreamd_server.sessions.reading import Reader
from dreamd_server.sessions.requests import Write, relabelled
from dreamd_server.sessions.syncing import Plan


def apply(write: Write, plan: Plan, reader: Reader, held: Held, ledger: Ledger) -> int:
    """Changes the locked session, without saving it. Returns the sequence through which the old log was kept."""
    record, session, state = held.record, held.session, held.record.state
    end, prompt = session.log.last_sequence, reader.prompt(state.format)
    spec_prompts = 1 if state.spec_prompt == 1 else 0
    if write.messages and end == spec_prompts:  # the caller's first messages decide between typed and JSON replies
        state.is_typed = write.is_typed

    # Learn from the previous model call, and bill it. The proxy does that itself, as the provider's reply passes.
    # A sync that adds nothing is a retry, whose usage has been counted already.
    if not write.proxied and (plan.new or write.keys is None):
        if usage := write.usage or reader.usage(write.length - len(plan.new) if write.keys else 0):
            learning.from_usage(session, usage, write.cursor, () if write.usage else plan.new)
        first = next((message for message in plan.new if not message.pin), None)
        goes_on = not plan.destination or plan.destination.last_sequence == end
        ledger.settle(
            write.cursor, usage, has_reply=goes_on and bool(first and first.facts.role is Role.ASSISTANT), at=write.at
        )

    kept, cursor = syncing.move(plan, held, write.cursor)
    if plan.destination:
        ledger.moved()
    record.labels = relabelled(record.labels, write.labels)
    if write.spec:
        specs.apply(write.spec, prompt, held)
    if write.proxied:
        calls.begin(session, write.proxied, len(plan.new), forks=bool(record.path.stored_through))
        cursor = cursor if cursor and cursor.last_sequence == plan.matched else None

    batch = session.batch([prompt, *plan.new] if prompt else plan.new, write.task_state, cursor)
    session.append(moving.retrace(held, batch) if write.keys is None else batch)
    if write.keys is not None:
        syncing.remember(write.keys, plan, held)
    if write.proxied:
        calls.finish(session, write.proxied, cursor)
    return kept
