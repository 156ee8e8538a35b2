"""Reads a session of a `Sessions` in the test's own process."""

from dreamd_server.core.cursors import Cursor
from dreamd_server.sessions.requests import Write


def context_of(sessions, session_id, cursor="", max_tokens=0):
    request = Write(session_id=session_id, messages=[], return_context=True, max_tokens=max_tokens)
    request.cursor = Cursor.parse(cursor)
    return sessions.context(request).context


def look_at(sessions, session_id, look):
    with sessions.existing(session_id) as held:
        return look(held)
