"""Compares a caller's whole list with the session, and says where the log must go and what of the list is new."""

from collections.abc import Sequence
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server import limits
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.incoming import Incoming
from dreamd_server.core.log import SYSTEM_PIN, is_prompt_pin
from dreamd_server.errors import WrongState
from dreamd_server.sessions import fed_back, matching, moving
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.moving import Destination
from dreamd_server.sessions.reading import Reader
from dreamd_server.sessions.requests import Write, check_name
from dreamd_server.store import packing


class Plan(Struct, frozen=True):
    """What a write does to the log."""

    new: list[Incoming]
    matched: int = 0  # how many leading keys of a sync the session knew
    destination: Destination | None = None  # where the log goes first
    new_prompt: list[tuple[int, Incoming]] = []  # by sequence
    is_fed_back: bool = False
    needs_messages: bool = False  # the bodies start too late to tell


def plan(write: Write, keys: Sequence[str], held: Held, reader: Reader) -> Plan:
    state, log = held.record.state, held.session.log
    end = log.last_sequence
    if end and not log[end].key:
        raise WrongState("the session holds appended messages, which have no keys to sync by; use another session id")

    known = end - state.keys_offset  # the length of the previous list, if that was a context
    goes_on_fed_back = bool(state.fed_back_digest) and _digest(keys[:known]) == state.fed_back_digest
    prompt_length = 0 if goes_on_fed_back or write.proxied else _prompt_length(write, keys, held, reader)
    digests = matching.Digests(keys, prompt_length)
    found = moving.on_log(held, end) if goes_on_fed_back else matching.deepest(held, digests)
    matched = known if goes_on_fed_back else found.last_sequence
    found, changed = _with_stored_prompt(found, keys[: min(prompt_length, matched)], held)

    unmatched = [*changed, *range(matched, len(keys))]
    if (first := min(unmatched[:1], default=matched)) < write.first_body:
        return Plan([], first, needs_messages=True)
    for position in unmatched:
        check_name("a key", keys[position], limits.KEY_BYTES)

    def read(position: int) -> Incoming:
        return reader.messages(state.format, position)[0]

    texts = {position: reader.texts(state.format, position)[0] for position in unmatched}
    if not write.proxied and (news := fed_back.news(texts, held, found, prompt_length, write.cursor)):
        new, prompt = [read(position) for position in news.positions], None
        if news.prompt:
            prompt = reader.prompt_of(state.format, news.prompt.text) if news.prompt.memory else read(0)
        known_prompt = keys[:1] if prompt_length and 0 not in texts else []
        return _fed_back_plan(news.after, new, prompt, known_prompt, matched, held)
    if goes_on_fed_back:
        return _fed_back_plan(found, [read(position) for position in unmatched], None, [], matched, held)

    positions = zip(range(matched, len(keys)), digests.starting_at(matched + 1), strict=False)
    new = [replace(read(position), digest=digest) for position, digest in positions]
    stays = not changed and (found.path, found.last_sequence) == (held.record.path, end)
    return Plan(new, matched, None if stays else found, [(position + 1, read(position)) for position in changed])


def _fed_back_plan(
    to: Destination, new: list[Incoming], prompt: Incoming | None, known_prompt: Sequence[str], matched: int, held: Held
) -> Plan:
    """`known_prompt` has the key of the list's first message, if that is a system prompt that is already stored."""
    log_end = (held.record.path, held.session.log.last_sequence)
    opens_with_prompt = to.standing.log.pins.get(SYSTEM_PIN) == 1
    if prompt and not opens_with_prompt:
        new, prompt = [replace(prompt, pin=SYSTEM_PIN), *new], None

    if new and ((to.path, to.last_sequence) != log_end or to.path.stored_through):
        # Other messages follow that point, so the new ones repeat a branch or start one, as in the original list.
        digests = matching.along(held.archive.along(to.path), to.last_sequence, [message.key for message in new])
        if (found := matching.deepest(held, digests)).last_sequence > to.last_sequence:
            new = new[found.last_sequence - to.last_sequence :]
            to = replace(found, path=replace(found.path, prompt=to.path.prompt))
        new = [replace(m, digest=d) for m, d in zip(new, digests.starting_at(to.last_sequence + 1), strict=False)]

    new_prompt = []
    if opens_with_prompt:
        to, changed = _with_stored_prompt(to, [prompt.key] if prompt else known_prompt, held)
        new_prompt = [(1, prompt)] if prompt and changed else []
    stays = not new_prompt and (to.path, to.last_sequence) == log_end
    return Plan(new, matched, None if stays else to, new_prompt, is_fed_back=True)


def move(plan: Plan, held: Held, cursor: Cursor | None) -> tuple[int, Cursor | None]:
    """Returns the last message that stays in the log, and the cursor that names what new replies were made from."""
    state, to = held.record.state, plan.destination
    if not to:
        return state.log.last_sequence, cursor
    served, was_latest = state.appended_digest, cursor and cursor.epoch == state.epoch
    kept = moving.move(held, to, plan.new_prompt)
    if state.conversation:  # each request is a call of its own, so a reply answers the list that it follows
        return kept, cursor
    if kept < to.last_sequence == to.standing.log.last_sequence:
        # Back at the end of a branch, as after a side request: a reply answers that branch's last context.
        state.appended_digest = to.standing.appended_digest
        return kept, None if was_latest else cursor
    state.appended_digest = served  # replies that come back behind an edit were not made from what the edit leaves
    return kept, cursor


def remember(keys: Sequence[str], plan: Plan, held: Held) -> None:
    """A context that was fed back has other keys than the log, so a list that extends it is known by its digest."""
    state = held.record.state
    state.fed_back_digest = _digest(keys) if plan.is_fed_back else b""
    state.keys_offset = state.log.last_sequence - len(keys)
    state.synced_context_length = len(held.session.context.messages)


def _digest(keys: Sequence[str]) -> bytes:
    return sha256(packing.encode(keys)).digest()[:16]


def _prompt_length(write: Write, keys: Sequence[str], held: Held, reader: Reader) -> int:
    """How many leading messages are the system prompt. One that is unknown and has no body will be asked for."""
    log = held.session.log
    for position, key in enumerate(keys[: limits.PINS]):
        if position < log.last_sequence and log[position + 1].key == key:
            is_prompt = is_prompt_pin(log[position + 1].pin)
        elif position >= write.first_body:
            is_prompt = reader.is_prompt(held.record.state.format, position)
        else:
            is_prompt = _is_stored_prompt(keys[: position + 1], held)
        if not is_prompt:
            return position
    return min(len(keys), limits.PINS)


def _is_stored_prompt(keys: Sequence[str], held: Held) -> bool:
    """Whether some branch opens with a prompt of these keys' length, and has had the last of them."""
    found = matching.deepest(held, matching.Digests(keys, len(keys)))
    return found.last_sequence == len(keys) and len(keys) - 1 not in _with_stored_prompt(found, keys, held)[1]


def _with_stored_prompt(found: Destination, keys: Sequence[str], held: Held) -> tuple[Destination, list[int]]:
    """With the versions of the prompt that have these keys. Also returns the positions of those that are new."""
    is_log = found.path == held.record.path
    present = (held.session.log if is_log else held.archive.along(found.path)).entries(1, len(keys))
    new = []
    for position, (key, entry) in enumerate(zip(keys, present, strict=True)):
        if key == entry.key:
            continue
        if version := held.tree.prompt_version(entry.sequence, key):
            found = found.with_prompt(entry.sequence, version.prompt_holder)
        else:
            new.append(position)
    return found, new
