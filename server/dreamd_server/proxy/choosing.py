"""Chooses what the provider gets for one call: at first, after a fault of dreamd's, and after a refusal."""

import re
from contextlib import suppress
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.caching import cached_property
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.room import least_default_window, usual_reply_tokens
from dreamd_server.errors import Exhausted, InvalidInput, NotFound
from dreamd_server.formats.refusals import Excess, TooLarge
from dreamd_server.formats.usage import read_usage
from dreamd_server.formats.wire.values import Reply
from dreamd_server.proxy import improvising
from dreamd_server.proxy.calls import AgentCall, Attempt, Outcome
from dreamd_server.proxy.describing import described
from dreamd_server.proxy.faults import note_fallback
from dreamd_server.proxy.recent import Originals, Recent, Sent
from dreamd_server.proxy.windows import Windows
from dreamd_server.sessions.proxied.assembling import assembled, without_thinking
from dreamd_server.sessions.proxied.calls import ProxiedCall, Sendable
from dreamd_server.sessions.proxied.listing import Listing
from dreamd_server.sessions.proxied.replies import Fallback
from dreamd_server.sessions.proxied.service import Found, StoredConversations

LEAST_TOKENS = 32_000  # of messages; a shorter list is left alone
_MOST_SHORTENINGS = 4
_BLAMES_THINKING = re.compile(rb"thinking|signature", re.I)


class Candidate(Struct, frozen=True):
    """What may be sent to the provider, before it is turned into an `Attempt` with bytes."""

    outcome: Outcome
    sent: Sent
    found: Found | None = None
    stored: Sendable | None = None  # the store's context for this very list


class Remedy(Enum):
    """What is tried after a refusal."""

    SHORTER = auto()
    WITHOUT_THINKING = auto()
    ORIGINAL = auto()


class Choice:
    """The choices for one call. Its `ask_` methods use the store, and may be abandoned if that takes too long."""

    def __init__(self, call: AgentCall, conversations: StoredConversations, recent: Recent, windows: Windows) -> None:
        self._call, self._conversations, self._recent, self._windows = call, conversations, recent, windows
        self.tenant = call.tenant
        self._count = conversations.tokenizer.count
        self._tried: list[Candidate] = []
        self._remedies: list[Remedy] = []
        self._named_window = 0  # by a refusal
        self.bytes_to_store = sum(map(len, call.body.messages))  # until the store has said what it lacks

    def ask_the_store(self) -> Candidate:
        if self.bytes_to_store < LEAST_TOKENS or not self._listing.has_tokens(LEAST_TOKENS, self._count):
            return Candidate(Outcome.SHORT, Sent(length=0))
        listing, earlier = self._listing, self._earlier
        is_enough = earlier and self._call.only_counts and not self._conversations.is_redacted(earlier.session_id)
        if earlier and (earlier.is_unstorable or is_enough):
            return self._going_on(earlier, None)
        self.bytes_to_store = listing.unseen_bytes
        call = described(self._call, listing, self._windows)
        found = self._conversations.find(listing, call.caller)
        self.bytes_to_store = sum(map(len, listing.pieces[found.holder.sequence if found.holder else 0 :]))
        if self._call.only_counts:
            return self._going_on(self._peeked(found), None)
        try:
            return self._taken(found, call, earlier.cursor if earlier else None)
        except InvalidInput:
            note_fallback("unknown_shape", self.tenant)
            return self._going_on(replace(earlier or self._peeked(found), is_unstorable=True), None)
        except Exhausted as error:
            note_fallback("store", self.tenant, error)
            return self._going_on(earlier or self._peeked(found), Outcome.FAILED_OPEN)

    def first(self, candidate: Candidate) -> Attempt:
        originals = candidate.stored and self._earlier and self._earlier.originals
        if (
            candidate.stored
            and originals
            and originals.checkpoint == candidate.stored.checkpoint
            and self._may_send_original(candidate)
        ):
            candidate = self._original(candidate, originals)
        return self._attempt(candidate)

    def first_without_store(self) -> Attempt:
        if not self._listing.has_tokens(LEAST_TOKENS, self._count):
            return Attempt(Outcome.SHORT)
        return self._attempt(self._going_on(self._earlier or Sent(length=0), Outcome.FAILED_OPEN))

    def next_remedy(self, refusal: TooLarge | None, error: bytes) -> Remedy | None:
        """What to try after a refusal. None if the caller's own request is at fault, or nothing is left to try."""
        if remedy := self._untried_remedy(refusal, error):
            self._remedies.append(remedy)
        return remedy

    def _untried_remedy(self, refusal: TooLarge | None, error: bytes) -> Remedy | None:
        candidate, remedies = self._latest, self._remedies
        if not candidate.sent.length or Remedy.ORIGINAL in remedies:
            return None
        if refusal:
            self._named_window = refusal.limit if refusal.excess is Excess.TOKENS else self._named_window
            may_shorten = remedies.count(Remedy.SHORTER) < _MOST_SHORTENINGS and not self._call.only_counts
            return Remedy.SHORTER if may_shorten else None
        # A fault may have put another context before the model than the one that the store knows of.
        has_thinking = any(known.has_bound_thinking for known in self._listing.known)
        if has_thinking and _BLAMES_THINKING.search(error) and Remedy.WITHOUT_THINKING not in remedies:
            return Remedy.WITHOUT_THINKING
        return Remedy.ORIGINAL if Remedy.SHORTER not in remedies and self._may_send_original(candidate) else None

    def ask_again(self, remedy: Remedy, refusal: TooLarge | None) -> Candidate | None:
        """None if the store has no part in that remedy, or had none in the refused attempt."""
        candidate, call = self._latest, described(self._call, self._listing, self._windows)
        if remedy is Remedy.ORIGINAL or not (candidate.found and candidate.stored):
            return None
        if candidate.outcome is Outcome.ORIGINAL:  # the store's context is still untried
            return self._taken(candidate.found, call, None)
        call = replace(call, refusal=refusal, drops_thinking=remedy is Remedy.WITHOUT_THINKING)
        return self._taken(candidate.found, call, candidate.stored.cursor)

    def again(self, remedy: Remedy, refusal: TooLarge | None, candidate: Candidate | None) -> Attempt | None:
        """`candidate` is what the store gave for it, if anything. None if that would only repeat an attempt."""
        refused, everything = self._latest, range(len(self._listing))
        if remedy is Remedy.ORIGINAL:
            checkpoint, first = (refused.stored.checkpoint, refused.stored.changed_from) if refused.stored else (0, 0)
            candidate = self._original(refused, Originals(checkpoint, everything[first:]))
        elif not candidate and refusal:
            candidate = Candidate(
                Outcome.FAILED_OPEN,
                improvising.fitted(self._listing, refused.sent, refusal, self._conversations.tokenizer),
            )
        elif not candidate:
            parts = without_thinking(self._listing, refused.sent.parts or everything, everything)
            candidate = Candidate(Outcome.FAILED_OPEN, replace(refused.sent, parts=parts))
        if any(candidate.sent.parts == tried.sent.parts for tried in self._tried):
            return None
        return self._attempt(candidate)

    def ask_to_undo(self) -> None:
        """Takes back the limits learnt from a call that failed for good: its messages may not have been the cause."""
        first = self._tried[0] if self._tried else self._latest
        if first.found and first.stored:
            call = replace(described(self._call, self._listing, self._windows), limits_before=first.stored.limits)
            self._recent.keep(self._call.tenant, self._listing, self._taken(first.found, call, None).sent)

    def accepted(self) -> bool:
        """Learns from the provider's acceptance. Returns whether the reply should be passed to `note`."""
        candidate = self._latest
        if Remedy.SHORTER in self._remedies and (window := self._named_window or self._shown_window(candidate)):
            self._windows.learn(self._call, window)
        if Remedy.ORIGINAL in self._remedies:
            self._recent.keep(self._call.tenant, self._listing, candidate.sent)
        if {Remedy.ORIGINAL, Remedy.WITHOUT_THINKING}.intersection(self._remedies):
            note_fallback("refused_context", self.tenant)
        return candidate.sent.length > 0 and not self._call.only_counts

    def note(self, reply: Reply) -> None:
        candidate = self._latest
        usage = read_usage(reply.usage or {}, reply.messages, self._call.body.model)
        if usage.is_one_pass:
            self._windows.accepted(self._call, usage.input_tokens)
        if candidate.found and candidate.stored:
            fallback = Fallback.FIRST if Remedy.ORIGINAL in self._remedies else Fallback.AGAIN
            digest, is_original = candidate.found.digests.of(len(self._listing)), candidate.outcome is Outcome.ORIGINAL
            with suppress(NotFound):
                self._conversations.replied(candidate.stored, digest, reply, usage, fallback if is_original else None)

    @property
    def session_id(self) -> str:
        return self._latest.sent.session_id

    @property
    def _latest(self) -> Candidate:
        """The latest attempt."""
        return self._tried[-1] if self._tried else Candidate(Outcome.PASSED, Sent(length=0))

    @cached_property
    def _listing(self) -> Listing:
        body = self._call.body
        return Listing(body.format, body.messages, body.fingerprints)

    @cached_property
    def _earlier(self) -> Sent | None:
        return self._recent.latest(self._call.tenant, self._listing)

    def _taken(self, found: Found, call: ProxiedCall, cursor: Cursor | None) -> Candidate:
        stored = self._conversations.take(self._listing, found, call, self._call.labels, cursor)
        outcome = Outcome.WHOLE if stored.parts is None else Outcome.COMPACTED
        return Candidate(outcome, _sent(stored, found), found, stored)

    def _peeked(self, found: Found) -> Sent:
        stored = self._conversations.peek(found)
        return _sent(stored, found) if stored else Sent(length=0)

    def _going_on(self, earlier: Sent, outcome: Outcome | None) -> Candidate:
        usual = Outcome.PASSED if earlier.parts is None else Outcome.COMPACTED
        return Candidate(outcome or usual, improvising.going_on(self._listing, earlier, self._count))

    def _original(self, candidate: Candidate, originals: Originals) -> Candidate:
        return replace(
            candidate, outcome=Outcome.ORIGINAL, sent=improvising.original(self._listing, candidate.sent, originals)
        )

    def _may_send_original(self, candidate: Candidate) -> bool:
        """False if the list is redacted or known to be too large. If in doubt, the provider will tell."""
        stored = candidate.stored
        return not (stored and (stored.is_redacted or 0 < self._shown_window(candidate) < stored.original_tokens))

    def _shown_window(self, candidate: Candidate) -> int:
        return candidate.stored.limits.window if candidate.stored else 0

    def _attempt(self, candidate: Candidate) -> Attempt:
        self._tried.append(candidate)
        sent = candidate.sent
        if sent.length and not (self._call.only_counts or Remedy.ORIGINAL in self._remedies):
            self._recent.keep(self._call.tenant, self._listing, sent)
        body = None
        if sent.parts is not None:
            body = self._call.body.with_messages(assembled(self._listing, sent.parts, sent.instructions))
        sizes = sent.history_tokens, sent.context_tokens
        return Attempt(
            candidate.outcome, body, sent.session_id, *sizes, body is not None and self._is_outgrown(candidate)
        )

    def _is_outgrown(self, candidate: Candidate) -> bool:
        """Whether the caller's list exceeds the window. It only feeds a warning, so a guessed window will do."""
        window = (
            self._shown_window(candidate)
            or self._windows.expected(self._call)
            or least_default_window(self._listing.format)
        )
        original = candidate.stored.original_tokens if candidate.stored else candidate.sent.history_tokens
        return original + usual_reply_tokens(window) > window


def _sent(stored: Sendable, found: Found) -> Sent:
    usage = stored.usage
    return Sent(
        length=stored.cursor.last_sequence,
        parts=stored.parts,
        instructions=found.edits.instructions,
        cursor=stored.cursor,
        session_id=stored.session_id,
        history_tokens=usage.history_tokens,
        context_tokens=usage.history_tokens if stored.parts is None else usage.context_tokens,
    )
