"""A spec says what a session should be. Its digest stands in for it, until someone else's spec changes the session.

A digest is `IDENTITY.REVISION`. The identity tells the session from others that had or will have its id. The revision
changes only with a spec that changes something, so callers whose specs agree never make each other's digest stale.
"""

import secrets
from functools import lru_cache
from hashlib import sha256

from dreamd_server.core.incoming import Incoming
from dreamd_server.core.log import SYSTEM_PIN
from dreamd_server.core.state import State
from dreamd_server.errors import NotFound
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.requests import Spec, relabelled
from dreamd_server.store.records import Record


def digest(record: Record) -> str:
    return f"{_identity(record.created_at)}.{record.state.spec_revision}"


def stale_digest(record: Record) -> str:
    """A digest that names the session but matches no revision, so that the caller's next call brings its spec."""
    return f"{_identity(record.created_at)}.stale"


def digest_in_fork(given_digest: str, fork: Record) -> str:
    """Translates a digest for a fork. The revision is kept, so a stale digest stays stale."""
    return f"{_identity(fork.created_at)}.{given_digest.partition('.')[2]}"


def is_stale(given_digest: str, held: Held | None) -> bool:
    return bool(given_digest) and not (held and given_digest == digest(held.record))


def check_not_gone(given_digest: str, session_id: str, held: Held | None) -> None:
    if given_digest and not (held and given_digest.partition(".")[0] == _identity(held.record.created_at)):
        since = ", and another has taken its id" if held else ""
        raise NotFound(
            f"session {session_id!r} is gone with its history: it was deleted, it expired, or the store was "
            f"emptied{since}. Nothing was stored; a call with the spec in place of its digest starts over"
        )


def differs(spec: Spec, prompt: Incoming | None, held: Held) -> bool:
    record = held.record
    return (
        record.state.policy.changed(spec.policy) != record.state.policy
        or relabelled(record.labels, spec.labels) != record.labels
        or bool(prompt and not held.session.log.repeats_a_pin(prompt))
    )


def apply(spec: Spec, prompt: Incoming | None, held: Held) -> None:
    """Applies the spec's policy and labels. The caller must then append the prompt, as the very next message."""
    record, session = held.record, held.session
    if record.key and not differs(spec, prompt, held):
        return
    record.state.spec_revision = secrets.token_hex(4)
    record.labels = relabelled(record.labels, spec.labels)
    session.change_policy(record.state.policy.changed(spec.policy))
    if prompt and not session.log.repeats_a_pin(prompt):
        record.state.spec_prompt = session.log.last_sequence + 1


def note_rewind(state: State, kept: int, had_prompt: bool) -> None:
    """Asks callers for their specs again if the rewind took the prompt that one of them gave, or the only one."""
    if state.spec_prompt > kept or (had_prompt and SYSTEM_PIN not in state.log.pins):
        state.spec_revision, state.spec_prompt = secrets.token_hex(4), 0


@lru_cache(1_024)
def _identity(created_at: float) -> str:
    """Derived from the time of creation, which survives an export and import."""
    return sha256(float(created_at).hex().encode()).hexdigest()[:16]
