"""Changes to what a context says that are no turn of the conversation: notes, and the removal of pins."""

from dreamd_server import limits
from dreamd_server.core import notes
from dreamd_server.core.batches import TaskState
from dreamd_server.core.incoming import UNPINNED
from dreamd_server.core.notes import Note
from dreamd_server.errors import InvalidInput, WrongState
from dreamd_server.sessions import moving
from dreamd_server.sessions.cache import Held, retried
from dreamd_server.sessions.reading import read_message
from dreamd_server.sessions.requests import Posted, check_name, check_size
from dreamd_server.sessions.service import Sessions


@retried
def add_note(sessions: Sessions, session_id: str, text: str) -> Note:
    check_size("text", text, limits.TEXT_ARGUMENT_BYTES)
    if not text.strip():
        raise InvalidInput("the note has no text")
    with sessions.existing(session_id) as held:
        session, state = held.session, held.record.state
        if not (session.log.notes and session.log.notes[-1].text == text):
            changed = notes.with_added(state.notes, text, state.log.last_sequence, state.account.calls)
            notes.check_room(changed, state.policy, sessions.tokenizer.count)
            did_fit = session.context.fits
            session.change_notes(changed)
            if did_fit and not session.context.fits:
                raise WrongState("with this note no context would fit the budget")
            sessions.save(held, held.record.labels)
        return session.log.notes[-1]


@retried
def unpin(sessions: Sessions, session_id: str, name: str) -> bool:
    """False if no pin or note of that name is standing."""
    check_name("name", name)
    with sessions.existing(session_id) as held:
        session, state = held.session, held.record.state
        if any(note.name == name for note in session.log.notes):
            session.change_notes(notes.with_removed(state.notes, name, state.account.calls))
        elif name in state.log.pins:
            _log_removal(sessions, held, name)
        else:
            return False
        sessions.save(held, held.record.labels)
        return True


def _log_removal(sessions: Sessions, held: Held, name: str) -> None:
    """Appends the pin's removal as a message, so that a rewind brings the pin back and an export keeps both."""
    session, log = held.session, held.session.log
    if log[log.last_sequence].key:
        raise WrongState(f"pin {name!r} comes from the caller's own list; leave it out of the next one")
    if log[log.state.pins[name]].keeps_its_place:
        raise WrongState(f"{name!r} is state that the provider reads in its place, and cannot be unpinned")
    removal = read_message(held.record.state.format, "the removal", Posted(UNPINNED, name), sessions.tokenizer.count)
    session.append(moving.retrace(held, session.batch([removal], TaskState.UNSPECIFIED, None)))
