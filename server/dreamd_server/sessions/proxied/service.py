"""Finds the conversation that a request continues, and takes it there."""

import hmac
import secrets
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from math import inf

from msgspec import Struct

from dreamd_server.core.cursors import Cursor
from dreamd_server.core.gauge import Rates
from dreamd_server.core.state import Conversation
from dreamd_server.errors import NotFound
from dreamd_server.formats import Role
from dreamd_server.formats.usage import ReportedUsage
from dreamd_server.formats.wire.values import Reply
from dreamd_server.sessions import forking, matching, moving
from dreamd_server.sessions.browsing import browse
from dreamd_server.sessions.cache import retried
from dreamd_server.sessions.matching import Digests
from dreamd_server.sessions.proxied import calls, edits, replies
from dreamd_server.sessions.proxied.calls import ProxiedCall, Sendable
from dreamd_server.sessions.proxied.edits import Edits
from dreamd_server.sessions.proxied.listing import Listing
from dreamd_server.sessions.proxied.replies import Fallback
from dreamd_server.sessions.requests import Write
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import conversations, records, redacting
from dreamd_server.store.conversations import Holder
from dreamd_server.store.records import Record
from dreamd_server.store.runs import Path

_PROBED_AT_ONCE = 6  # most requests add fewer messages
_PROOFS_TRIED = 8
_REPLY_ITEMS = 8  # a reply may be several messages; at most so many of them are looked at


class Found(Struct):
    """Where a list stands among the tenant's conversations."""

    edits: Edits
    digests: Digests  # of the keys in `edits`
    holder: Holder | None  # of its longest stored prefix
    callers_redacted: Record | None = None  # another conversation of this caller's, whose redactions hold for it


class StoredConversations:
    """One tenant's proxied conversations."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions, self._database = sessions, sessions.database
        self.tokenizer = sessions.tokenizer
        self._secret = b""
        self._holders = partial(conversations.holders, self._database, sessions.tenant)
        self._callers_holder = partial(conversations.callers_holder, self._database, sessions.tenant)

    def find(self, listing: Listing, caller: bytes = b"") -> Found:
        # Digests serve as recall handles, so they must be unguessable. Each is chained from the first key, so mixing
        # the tenant's secret into that one is enough.
        keys = [self._keyed(listing.keys[0].encode()).hex(), *listing.keys[1:]]
        found = self._find(listing, keys)
        near = self._sessions.glance(found.holder.session_id) if found.holder else None
        own = None
        if caller and not (near and near.state.conversation and near.state.conversation.caller == caller):
            own_id = redacting.session_of_caller(self._database, self._sessions.tenant, caller)
            own = self._sessions.glance(own_id) if own_id else None
        if redacted := [record for record in (near, own) if record and record.state.redactions]:
            found = self._find_by_new_keys(listing, keys, redacted)
        found.callers_redacted = own
        return found

    def is_redacted(self, session_id: str) -> bool:
        record = self._sessions.glance(session_id)
        return bool(record and record.state.redactions)

    def _find_by_new_keys(self, listing: Listing, keys: list[str], redacted: list[Record]) -> Found:
        """Searches again, with the keys that redaction gave those sessions' messages.

        Past the matched prefix the list may be another caller's, so there it keeps its own keys.
        """
        new_keys = keys
        for record in redacted:
            new_keys = redacting.Redacted(self._database, record).translated(new_keys)
        found = self._find(listing, new_keys)
        for position in range(found.holder.sequence if found.holder else 0, len(keys)):
            if new_keys[position] != keys[position]:
                found.edits.keys[position] = keys[position]
        return Found(found.edits, Digests(found.edits.keys, 0), found.holder)

    def _find(self, listing: Listing, keys: list[str]) -> Found:
        found = self._near_the_end(Edits(keys))
        if proof := self._proof(listing, found.holder.sequence if found.holder else 0):
            with suppress(NotFound):
                found = self._near_the_end(self._edits(listing, keys, proof))
        found.holder = found.holder or self._further_back(found.digests)
        return found

    def take(
        self, listing: Listing, found: Found, call: ProxiedCall, labels: Mapping[str, str], cursor: Cursor | None
    ) -> Sendable:
        """Stores what is new, and says what to send. `cursor` names the context that an earlier request was given."""
        session_id, is_new = self._session_for(listing, found, call.caller)
        write = Write(session_id=session_id, messages=[], keys=found.edits.keys, format=listing.format, proxied=call)
        write.at, write.cursor, write.labels = call.at, cursor, dict(labels) if is_new else {}
        first = found.holder.sequence if found.holder else 0
        while True:
            write.messages = [listing.posted(position) for position in range(first, len(listing))]
            if (answer := self._sessions.write(write)).sendable:
                return answer.sendable
            first = answer.matched  # the session has just lost messages, to a delete or to expiry

    @retried
    def peek(self, found: Found) -> Sendable | None:
        """The context at the end of the list's stored prefix. It writes nothing."""
        if not found.holder:
            return None
        with self._sessions.existing(found.holder.session_id) as held:
            there = moving.trial(held, matching.deepest(held, found.digests), self._sessions.tokenizer.count)
            there.change_notes(())  # the session may be another caller's
            return calls.sendable(there, held.record.id)

    @retried
    def replied(
        self,
        sent: Sendable,
        digest: bytes,
        reply: Reply,
        usage: ReportedUsage,
        fallback: Fallback | None = None,
        replayed: Rates | None = None,
    ) -> None:
        """Notes the provider's reply to the request with that digest. The reply is stored when the caller sends it.

        With `replayed`, the usage is that of a run without dreamd, whose provider counted at those rates.
        """
        cursor, reply_at = sent.cursor, sent.cursor.last_sequence + 1
        with self._sessions.existing(sent.session_id) as held:
            session, state = held.session, held.record.state
            assert state.conversation and sent.opened
            marks, ends_task = replies.read(reply, state.format)
            if marks and reply_at < (state.conversation.first_reply or inf):
                state.conversation.first_reply, state.conversation.first_mark = reply_at, marks[-1][0]
            ledger = replies.billed(held, sent, usage, fallback, replayed)
            if session.is_as_seen(cursor):
                run, state.account.cached = held.archive.message_runs.holder(cursor.last_sequence), sent.opened.cached
                if ends_task:
                    session.expect_end_of_task()
            else:
                holder = self._callers_holder(digest, state.conversation.caller, newest=True)
                run = holder.run if holder and holder.session_id == sent.session_id else 0
            rows = [
                (self._keyed(mark), cursor.last_sequence) for mark, is_unguessable in marks if run and is_unguessable
            ]
            self._sessions.save_upkeep(held, [conversations.indexing(held.record, run, rows), *ledger.statements()])
        ledger.count()

    def _keyed(self, data: bytes) -> bytes:
        self._secret = self._secret or conversations.secret(self._database, self._sessions.tenant)
        return hmac.digest(self._secret, data, "sha256")[:16]

    def _near_the_end(self, edits: Edits) -> Found:
        digests = Digests(edits.keys, 0)
        found = self._holders(digests.starting_at(max(len(digests) - _PROBED_AT_ONCE, 1)))
        return Found(edits, digests, found[-1] if found else None)

    def _further_back(self, digests: Digests) -> Holder | None:
        """Every prefix of a stored list is in the index, so the longest can be found by halving."""
        found: dict[int, Holder] = {}

        def is_unknown(length: int) -> bool:
            found.update((length, holder) for holder in self._holders([digests.of(length)]))
            return length not in found

        if is_unknown(1):
            return None
        return found[bisect_left(range(max(len(digests) - _PROBED_AT_ONCE, 2)), True, lo=2, key=is_unknown) - 1]

    def _proof(self, listing: Listing, matched: int) -> Holder | None:
        """The request that the list's latest known reply answered, if that lies beyond what the list matches."""
        marks: dict[bytes, int] = {}
        for start in islice(listing.reply_starts(), _PROOFS_TRIED):
            for known in listing.known[start : start + _REPLY_ITEMS] if start > matched else ():
                if known.role is not Role.ASSISTANT:
                    break
                if known.is_unguessable:
                    marks[self._keyed(known.mark)] = start
        holders = self._holders(marks) if marks else []
        return next((holder for holder in holders if holder.sequence == marks[holder.digest]), None)

    def _edits(self, listing: Listing, keys: list[str], proof: Holder) -> Edits:
        return browse(
            self._database,
            self._sessions.tenant,
            proof.session_id,
            lambda _, archive: edits.undone(listing, keys, archive.along(Path(proof.run)), proof.sequence),
        )

    def _session_for(self, listing: Listing, found: Found, caller: bytes) -> tuple[str, bool]:
        """The id of the session that is to take the list, and whether it is new. Another caller's is forked."""
        new_id = f"proxy-{secrets.token_hex(8)}"
        with suppress(NotFound):
            if not found.holder:
                if found.callers_redacted:  # as when its window of messages slides
                    self._fork(found.callers_redacted.id, found, new_id, caller)
                return new_id, True
            for newest in (True, False):
                own = self._callers_holder(found.holder.digest, caller, newest)
                if own and (caller or self._is_continued(own, listing, found.digests)):
                    return own.session_id, False
            # Another caller may have sent this one's latest reply first, and so hold a little more of the list.
            lengths = range(found.holder.sequence - 1, 0, -1)[:_REPLY_ITEMS] if caller else ()
            for digest in map(found.digests.of, lengths):
                if own := self._callers_holder(digest, caller, newest=True):
                    return own.session_id, False
            self._fork(found.holder.session_id, found, new_id, caller)
        return new_id, True

    def _is_continued(self, holder: Holder, listing: Listing, digests: Digests) -> bool:
        """For a list without a session header: whether it continues that session, and is not another caller's.

        It does if it holds the first reply that dreamd saw there, even after a side request or a changed last message,
        or if it goes on from the end of a branch.
        """
        record = self._sessions.glance(holder.session_id)
        if record and (conversation := record.state.conversation) and conversation.first_reply:
            after = listing.known[holder.sequence : conversation.first_reply + _REPLY_ITEMS]
            if conversation.first_reply <= holder.sequence or any(
                k.mark == conversation.first_mark != b"" for k in after
            ):
                return True
        return self._ends_a_branch(holder, digests)

    @retried
    def _ends_a_branch(self, holder: Holder, digests: Digests) -> bool:
        with self._sessions.existing(holder.session_id) as held:
            at = matching.deepest(held, digests)
            return at.last_sequence == at.standing.log.last_sequence and not at.path.stored_through

    @retried
    def _fork(self, source_id: str, found: Found, new_id: str, caller: bytes) -> None:
        if self._sessions.glance(new_id):  # an earlier attempt got this far
            return
        with self._sessions.existing(source_id) as source:
            at = matching.deepest(source, digests := found.digests)
            there = moving.trial(source, at, self._sessions.tokenizer.count)
            there.change_notes(())
            record, copying = forking.copying(source, at, there, new_id)
            state = record.state
            assert state.conversation
            source_conversation, changed_from = state.conversation, state.conversation.changed_from
            state.conversation = Conversation(caller, model=source_conversation.model)
            state.conversation.changed_from = changed_from if changed_from <= at.last_sequence else 0
            # A caller who changes its last message each time looks like a new caller. This keeps it to one fork.
            state.conversation.first_reply = max(source_conversation.first_reply, at.last_sequence + 1)
            state.due_cuts = state.committed
            rows = list(zip(digests.starting_at(1), range(1, at.last_sequence + 1), strict=False))
            indexing = conversations.indexing(record, record.key, rows)
            copying += redacting.copying(source.record.key, record, only_of_its_messages=True)
            if own := found.callers_redacted:
                copying += redacting.copying(own.key, record)
            state.redactions = int(bool(own) or any(map(redacting.is_redacted, found.edits.keys[: at.last_sequence])))
            self._database.write([records.saving(record), *copying, indexing], durable=False)
