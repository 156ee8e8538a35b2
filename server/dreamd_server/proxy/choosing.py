"""Chooses what the provider gets for one call: at first, after a fault of dreamd's, and after a refusal."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server import metrics
from dreamd_server.core import harnesses
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.gauge import Gauge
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
from dreamd_server.sessions.proxied.replies import Original
from dreamd_server.sessions.proxied.service import Conversations, Found

LEAST_TOKENS = 32_000  # of messages; a shorter list is left alone
_MOST_SHORTENINGS = 4
_NAMES_RECALL = re.compile(rb"dreamd[\w.-]{0,3}recall|\"(?:mcp__)?dreamd(?:__)?\"|mcp__dreamd")
_BLAMES_THINKING = re.compile(rb"thinking|signature", re.I)


class Made(Struct, frozen=True):
    outcome: Outcome
    sent: Sent
    found: Found | None = None
    stored: Sendable | None = None  # the store's context for this very list


class Choice:
    """The `ask_` methods use the store, and may be given up on: they change nothing here."""

    def __init__(self, call: Call, conversations: Conversations, recent: Recent, windows: Windows) -> None:
        self._call, self._conversations, self._recent, self._windows = call, conversations, recent, windows
        self._count = conversations.tokenizer.count
        self._made = Made(Outcome.PASSED, Sent(length=0))  # the latest attempt
        self._shortenings = 0
        self._limits_before: Limits | None = None  # this call's first refusal
        self._named_window = 0  # by one of them
        self._has_fallen_back = False
        self._context_was_refused = False  # for another cause than its size, so a smaller one would not help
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

    def ask_for_less(self, refusal: TooLarge) -> Made | None:
        made = self._made
        if not (made.found and made.stored and self._may_shorten):
            return None
        if made.outcome is Outcome.ORIGINAL and made.stored.parts is not None:  # so that context is still untried
            return self._taken(made.found, self._proxied_call(), None)
        return self._taken(made.found, replace(self._proxied_call(), refusal=refusal), made.stored.cursor)

    def ask_to_undo(self) -> None:
        """Once the call has failed for good, its refusals teach nothing: the messages may not have been the cause."""
        if self._made.found and self._limits_before:
            call = replace(self._proxied_call(), limits_before=self._limits_before)
            self._recent.keep(self._call.tenant, self._listing, self._taken(self._made.found, call, None).sent)

    def shorter(self, refusal: TooLarge, made: Made | None) -> Attempt | None:
        """`made` is None if the store had no part in the refused attempt, or has failed since."""
        if not self._may_shorten:
            return None
        refused = self._made
        metrics.PROVIDER_REFUSALS.labels(refusal.excess.name.lower()).inc()
        if refused.stored and not self._limits_before:
            self._limits_before = refused.stored.limits
        made = made or self._fitted_alone(refusal)
        if made.sent.parts == refused.sent.parts:
            return None
        self._shortenings += 1
        self._named_window = refusal.limit if refusal.excess is Excess.TOKENS else self._named_window
        return self._attempt(made)

    def after_other_refusal(self, error: bytes) -> Attempt | None:
        """The original, once. If that is what was refused, only thinking bound to a lost context is dreamd's doing."""
        made = self._made
        if self._has_fallen_back or self._shortenings or not made.sent.length or not self._original_fits(made):
            return None
        is_original = made.sent.parts is None or made.outcome is Outcome.ORIGINAL
        if is_original and not _BLAMES_THINKING.search(error):
            return None
        first = made.stored.changed_from if made.stored and not is_original else 0
        checkpoint = made.stored.checkpoint if made.stored else 0
        original = self._original(made, Originals(checkpoint, range(first, len(self._listing))))
        if original.sent.parts == made.sent.parts:
            return None
        self._has_fallen_back, self._context_was_refused = True, not is_original
        return self._attempt(original)

    def accepted(self) -> bool:
        """Returns whether the reply is of any use."""
        stored = self._made.stored
        if self._shortenings and (window := self._named_window or (stored and stored.limits.window)):
            self._windows.learn(self._call, window)
        if self._has_fallen_back:
            metrics.PROXY_FAULTS.labels("refused_context").inc()
            self._recent.keep(self._call.tenant, self._listing, self._made.sent)
        return self._made.sent.length > 0 and not self._call.only_counts

    def note(self, reply: Reply) -> None:
        made = self._made
        usage = read_usage(reply.usage or {}, reply.messages, self._call.body.model)
        if usage.is_one_pass:
            self._windows.accepted(self._call, usage.input_tokens)
        if made.found and made.stored:
            sent_instead = Original.AFTER_REFUSAL if self._has_fallen_back else Original.AGAIN
            with suppress(NotFound):
                digest = made.found.digests.of(len(self._listing))
                original = sent_instead if made.outcome is Outcome.ORIGINAL else None
                self._conversations.replied(made.stored, digest, reply, usage, original)

    @cached_property
    def _listing(self) -> Listing:
        return Listing(self._call.body.format, self._call.body.messages)

    @cached_property
    def _earlier(self) -> Sent | None:
        return self._recent.latest(self._call.tenant, self._listing)

    @property
    def _may_shorten(self) -> bool:
        is_its_own = self._made.sent.length and not (self._context_was_refused or self._call.only_counts)
        return bool(is_its_own) and self._shortenings < _MOST_SHORTENINGS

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
        return replace(made, outcome=Outcome.ORIGINAL, sent=replace(_unbound(sent), originals=originals))

    def _original_fits(self, made: Made) -> bool:
        """Where no window is known, or the size is not, the provider will tell."""
        return not (made.stored and 0 < made.stored.limits.window < made.stored.original_tokens)

    def _fitted_alone(self, refusal: TooLarge) -> Made:
        """The whole list is fitted, so that each mark has its message's number. The last memory stays ahead of it."""
        sent, listing = self._made.sent, self._listing
        history = listing.tokens_from(0, self._count)
        model = Model(listing.format, Gauge(), Limits()).refused(refusal, sent.context_tokens or history)
        kept = _memory_in(sent.parts or ())
        kept_tokens = sum(part.tokens for part in kept)
        if fitted := fitted_alone(listing, model.room().tokens - kept_tokens, self._conversations.tokenizer):
            sizes = {"history_tokens": history, "context_tokens": kept_tokens + fitted[1]}
            sent = _unbound(replace(sent, parts=[*kept, *fitted[0]], originals=None, **sizes))
        return Made(Outcome.FAILED_OPEN, sent)

    def _attempt(self, made: Made) -> Attempt:
        self._made, sent = made, made.sent
        if sent.length and not (self._call.only_counts or self._has_fallen_back):
            self._recent.keep(self._call.tenant, self._listing, sent)
        body = None
        if sent.parts is not None:
            body = self._call.body.with_messages(assembled(self._listing, sent.parts, sent.instructions))
        sizes = sent.history_tokens, sent.context_tokens
        return Attempt(made.outcome, body, sent.session_id, *sizes, body is not None and self._is_outgrown(made))

    def _is_outgrown(self, made: Made) -> bool:
        """Only for a warning, so a table or a guess will do for the window."""
        shown = made.stored.limits.window if made.stored else 0
        window = shown or self._windows.expected(self._call) or least_default_window(self._listing.format)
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


def _unbound(sent: Sent) -> Sent:
    """The provider gets something other than the store's context, so no thinking that follows is valid behind that."""
    return replace(sent, cursor=sent.cursor and replace(sent.cursor, digest=b"none"))


def _memory_in(parts: Sequence[Part]) -> list[Served]:
    """With what is carried. A second memory, from an earlier fit without the store, only says what was left out."""
    found: dict[Kind, Served] = {}
    for part in parts:
        if isinstance(part, Served) and part.kind in (Kind.CARRIED, Kind.MEMORY):
            found.setdefault(part.kind, part)
    return list(found.values())
