"""A chat with a secret in it, and every place that could show it."""

import base64
import json

from dreamd_server.formats.redacting import MARK, Text
from dreamd_server.sessions.history import past
from dreamd_server.sessions.redacting.finding import Target
from dreamd_server.sessions.redacting.service import redact
from tests.chat import answer, user
from tests.looking import look_at
from tests.sessions.branching import Branching, tasks

SECRET = "mark4111x"  # the scripted summariser repeats such a word in its notes
SAID, HIDDEN = user(f"My card is {SECRET}."), user(f"My card is {MARK}.")
CHAT = [*tasks(2), SAID, answer("Noted."), *tasks(3, first=2)]


def remove(session, text=SECRET, dry_run=False, **whole):
    return redact(session.rig.sessions, session.id, Target(**whole) if whole else Target(Text(text)), dry_run)


def past_contexts(session):
    def read(held):
        numbers, count = range(1, held.record.state.account.calls + 1), session.rig.sessions.tokenizer.count
        return [past.context_at(held.record, held.archive, number, count)[1] for number in numbers]

    return look_at(session.rig.sessions, session.id, read)


def all_that_is_shown(session):
    exported = [json.loads(line) for line in session.exported()]
    states = [base64.b64decode(line["committed"]["merge_state"] or "") for line in exported if "committed" in line]
    return str([session.context(), past_contexts(session), exported, states, session.found(SECRET)])


def talked(database, how="append", chat=CHAT, **options):
    session = Branching(database, **options)
    for end in range(1, len(chat) + 1):
        session.append(chat[end - 1 : end]) if how == "append" else session.sync(chat[:end], bodies=1)
        session.settled()
    return session
