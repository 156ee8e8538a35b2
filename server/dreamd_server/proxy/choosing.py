"""Chooses what the provider gets for one call: at first, after a fault of dreamd's, and after a refusal."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server import metrics
from dreamd_server.core import harnesses
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.gauge import Gauge, Size
from dreamd_server.core.room import Limits, Model, least_default_window, usual_reply_tokens
from dreamd_server.core.serving import Kind, Served
from dreamd_server.errors import Exhausted, InvalidInput, NotFound
from dreamd_server.formats.refusals import Excess, TooLarge
from dreamd_server.formats.usage import read_usage
from dreamd_server.formats.wire.values import Reply
from dreamd_server.proxy.calls import Attempt, Call, Outcome
from dreamd_server.proxy.recent import Originals, Recent, Sent
from dreamd_server.proxy.windows import Windows, model_key
from dreamd_server.sessions.proxied.alone import fitted_alone
from dreamd_server.sessions.proxied.assembling import Part, assembled, without_thinking
from dreamd_server.sessions.proxied.calls import ProxiedCall, Sendable
from dreamd_server.sessions.proxied.listing import Listing
from dreamd_server.sessions.proxied.replies import Fallback
from dreamd_server.sessions.proxied.service import Found, StoredConversations

LEAST_TOKENS = 32_000  # of messages; a shorter list is left alone
_MOST_SHORTENINGS = 4
_NAMES_RECALL = re.compile(rb"dreamd[\w.-]{0,3}recall|\"(?:mcp__)?dreamd(?:__)?\"|mcp__dreamd")
_BLAMES_THINKING = re.compile(rb"thinking|signature", re.I)


class Made(Struct, frozen=True):
    """An attempt before it is turned into bytes."""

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
    """The `ask_` methods use the store, and may be given up on: they change nothing here."""

    def __init__(self, call: Call, conversations: StoredConversations, recent: Recent, windows: Windows) -> None:
        self._call, self._conversations, self._recent, self._windows = call, conversations, recent, windows
        self._count = conversations.tokenizer.count
        self._tried: list[Made] = []
        self._remedies: list[Remedy] = []
        self._named_window = 0  # by a refusal
        self.bytes_to_store = sum(map(len, call.body.messages))  # until the store has said what it lacks

    def ask_the_store(self) -> Made:
        if self.bytes_to_store < LEAST_TOKENS or not self._listing.has_tokens(LEAST_TOKENS, self._count):
            return Made(Outcome.SHORT, Sent(length=0))
        listing, earlier = self._listing, self._earlier
        if earlier and (earlier.is_unstorable or self._call.only_counts):
            return self._going_on(earlier, None)
        self.bytes_to_store = listing.unseen_bytes
        found = self._conversations.find(listing)
        self.bytes_to_store = sum(map(len, listing.pieces[found.holder.sequence if found.holder else 0 :]))
        if self._call.only_counts:
            return self._going_on(self._peeked(found), None)
        try:
            return self._taken(found, self._proxied_call(), earlier.cursor if earlier else None)
        except InvalidInput:
            metrics.PROXY_FAULTS.labels("unknown_shape").inc()
            return self._going_on(replace(earlier or self._peeked(found), is_unstorable=True), None)
        except Exhausted:
            metrics.PROXY_FAULTS.labels("store").inc()
            return self._going_on(earlier or self._peeked(found), Outcome.FAILED_OPEN)

    def first(self, made: Made) -> Attempt:
        originals = made.stored and self._earlier and self._earlier.originals
        if made.stored and originals and originals.checkpoint == made.stored.checkpoint and self._original_fits(made):
            made = self._original(made, originals)
        return self._attempt(made)

    def first_without_store(self) -> Attempt:
        if not self._listing.has_tokens(LEAST_TOKENS, self._count):
            return Attempt(Outcome.SHORT)
        return self._attempt(self._going_on(self._earlier or Sent(length=0), Outcome.FAILED_OPEN))

    def next_remedy(self, refusal: TooLarge | None, error: bytes) -> Remedy | None:
        """None if the refusal is the caller's."""
        if remedy := self._untried_remedy(refusal, error):
            self._remedies.append(remedy)
        return remedy

    def _untried_remedy(self, refusal: TooLarge | None, error: bytes) -> Remedy | None:
        made, remedies = self._made, self._remedies
        if not made.sent.length or Remedy.ORIGINAL in remedies:
            return None
        if refusal:
            self._named_window = refusal.limit if refusal.excess is Excess.TOKENS else self._named_window
            may_shorten = remedies.count(Remedy.SHORTER) < _MOST_SHORTENINGS and not self._call.only_counts
            return Remedy.SHORTER if may_shorten else None
        # A fault may have put another context before the model than the one that the store knows of.
        has_thinking = any(known.has_bound_thinking for known in self._listing.known)
        if has_thinking and _BLAMES_THINKING.search(error) and Remedy.WITHOUT_THINKING not in remedies:
            return Remedy.WITHOUT_THINKING
        return Remedy.ORIGINAL if Remedy.SHORTER not in remedies and self._original_fits(made) else None

    def ask_again(self, remedy: Remedy, refusal: TooLarge | None) -> Made | None:
        """None if the store has no part in that remedy, or had none in the refused attempt."""
        made, call = self._made, self._proxied_call()
        if remedy is Remedy.ORIGINAL or not (made.found and made.stored):
            return None
        if made.outcome is Outcome.ORIGINAL:  # the store's context is still untried
            return self._taken(made.found, call, None)
        call = replace(call, refusal=refusal, drops_thinking=remedy is Remedy.WITHOUT_THINKING)
        return self._taken(made.found, call, made.stored.cursor)

    def again(self, remedy: Remedy, refusal: TooLarge | None, made: Made | None) -> Attempt | None:
        """`made` is what the store gave for it, if anything. None if that would only repeat an attempt."""
        refused, everything = self._made, range(len(self._listing))
        if remedy is Remedy.ORIGINAL:
            checkpoint, first = (refused.stored.checkpoint, refused.stored.changed_from) if refused.stored else (0, 0)
            made = self._original(refused, Originals(checkpoint, everything[first:]))
        elif not made and refusal:
            made = self._fitted_alone(refusal)
        elif not made:
            parts = without_thinking(self._listing, refused.sent.parts or everything, everything)
            made = Made(Outcome.FAILED_OPEN, replace(refused.sent, parts=parts))
        if any(made.sent.parts == tried.sent.parts for tried in self._tried):
            return None
        return self._attempt(made)

    def ask_to_undo(self) -> None:
        """Once the call has failed for good, its refusals teach nothing: the messages may not have been the cause."""
        first = self._tried[0] if self._tried else self._made
        if first.found and first.stored:
            call = replace(self._proxied_call(), limits_before=first.stored.limits)
            self._recent.keep(self._call.tenant, self._listing, self._taken(first.found, call, None).sent)

    def accepted(self) -> bool:
        """Returns whether the reply is of any use."""
        made = self._made
        if Remedy.SHORTER in self._remedies and (window := self._named_window or self._shown_window(made)):
            self._windows.learn(self._call, window)
        if Remedy.ORIGINAL in self._remedies:
            self._recent.keep(self._call.tenant, self._listing, made.sent)
        if {Remedy.ORIGINAL, Remedy.WITHOUT_THINKING}.intersection(self._remedies):
            metrics.PROXY_FAULTS.labels("refused_context").inc()
        return made.sent.length > 0 and not self._call.only_counts

    def note(self, reply: Reply) -> None:
        made = self._made
        usage = read_usage(reply.usage or {}, reply.messages, self._call.body.model)
        if usage.is_one_pass:
            self._windows.accepted(self._call, usage.input_tokens)
        if made.found and made.stored:
            fallback = Fallback.FIRST if Remedy.ORIGINAL in self._remedies else Fallback.AGAIN
            digest, is_original = made.found.digests.of(len(self._listing)), made.outcome is Outcome.ORIGINAL
            with suppress(NotFound):
                self._conversations.replied(made.stored, digest, reply, usage, fallback if is_original else None)

    @property
    def _made(self) -> Made:
        """The latest attempt."""
        return self._tried[-1] if self._tried else Made(Outcome.PASSED, Sent(length=0))

    @cached_property
    def _listing(self) -> Listing:
        return Listing(self._call.body.format, self._call.body.messages)

    @cached_property
    def _earlier(self) -> Sent | None:
        return self._recent.latest(self._call.tenant, self._listing)

    def _proxied_call(self) -> ProxiedCall:
        call, listing = self._call, self._listing
        names = [call.headers.get(name, "") for name in harnesses.SESSION_HEADERS]
        caller = f"{next(filter(None, names), '')}{call.headers.get(harnesses.AGENT_HEADER, '')}"
        markers = (marker for known in listing.known[-8:] for marker in known.markers)
        return ProxiedCall(
            caller=sha256(caller.encode(errors="replace")).digest()[:8] if caller else b"",
            at=time.time(),
            is_long_lived=any("1h" in str(marker.value) for marker in markers),
            model=model_key(call),
            reply_tokens=call.body.reply_tokens,
            listed_window=self._windows.expected(call),
            names_recall=any(_NAMES_RECALL.search(piece) for piece in (call.body.tools, *listing.head)),
        )

    def _taken(self, found: Found, call: ProxiedCall, cursor: Cursor | None) -> Made:
        stored = self._conversations.take(self._listing, found, call, self._call.labels, cursor)
        outcome = Outcome.WHOLE if stored.parts is None else Outcome.COMPACTED
        return Made(outcome, _sent(stored, found), found, stored)

    def _peeked(self, found: Found) -> Sent:
        stored = self._conversations.peek(found)
        return _sent(stored, found) if stored else Sent(length=0)

    def _going_on(self, earlier: Sent, outcome: Outcome | None) -> Made:
        """The last context plus what is new, or the original if nothing was ever changed."""
        length = len(self._listing)
        if earlier.parts is None:
            return Made(outcome or Outcome.PASSED, replace(earlier, length=length, history_tokens=0, context_tokens=0))
        new = self._listing.tokens_from(earlier.length, self._count)
        sizes = {"history_tokens": earlier.history_tokens + new, "context_tokens": earlier.context_tokens + new}
        parts = [*earlier.parts, *range(earlier.length, length)]
        return Made(outcome or Outcome.COMPACTED, replace(earlier, length=length, parts=parts, **sizes))

    def _original(self, made: Made, originals: Originals) -> Made:
        whole: list[Part] = list(range(len(self._listing)))
        parts = without_thinking(self._listing, whole, originals.without_thinking)
        sent = replace(made.sent, parts=None if parts == whole else parts, context_tokens=made.sent.history_tokens)
        return replace(made, outcome=Outcome.ORIGINAL, sent=replace(sent, originals=originals))

    def _original_fits(self, made: Made) -> bool:
        """Where no window is known, or the size is not, the provider will tell."""
        return not (made.stored and 0 < self._shown_window(made) < made.stored.original_tokens)

    def _shown_window(self, made: Made) -> int:
        return made.stored.limits.window if made.stored else 0

    def _fitted_alone(self, refusal: TooLarge) -> Made:
        """The whole list is fitted, so that each mark has its message's number. The last memory stays ahead of it."""
        sent, listing = self._made.sent, self._listing
        history = listing.tokens_from(0, self._count)
        model = Model(listing.format, Gauge(), Limits()).refused(refusal, Size(sent.context_tokens or history))
        kept = _memory_in(sent.parts or ())
        kept_tokens = sum(part.tokens for part in kept)
        if fitted := fitted_alone(listing, model.room().tokens - kept_tokens, self._conversations.tokenizer):
            sizes = {"history_tokens": history, "context_tokens": kept_tokens + fitted[1]}
            sent = replace(sent, parts=[*kept, *fitted[0]], originals=None, **sizes)
        return Made(Outcome.FAILED_OPEN, sent)

    def _attempt(self, made: Made) -> Attempt:
        self._tried.append(made)
        sent = made.sent
        if sent.length and not (self._call.only_counts or Remedy.ORIGINAL in self._remedies):
            self._recent.keep(self._call.tenant, self._listing, sent)
        body = None
        if sent.parts is not None:
            body = self._call.body.with_messages(assembled(self._listing, sent.parts, sent.instructions))
        sizes = sent.history_tokens, sent.context_tokens
        return Attempt(made.outcome, body, sent.session_id, *sizes, body is not None and self._is_outgrown(made))

    def _is_outgrown(self, made: Made) -> bool:
        """Only for a warning, so a table or a guess will do for the window."""
        window = (
            self._shown_window(made) or self._windows.expected(self._call) or least_default_window(self._listing.format)
        )
        original = made.stored.original_tokens if made.stored else made.sent.history_tokens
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


def _memory_in(parts: Sequence[Part]) -> list[Served]:
    """With what is carried. A second memory, from an earlier fit without the store, only says what was left out."""
    found: dict[Kind, Served] = {}
    for part in parts:
        if isinstance(part, Served) and part.kind in (Kind.CARRIED, Kind.MEMORY):
            found.setdefault(part.kind, part)
    return list(found.values())
