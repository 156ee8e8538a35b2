"""Plays a tool's log as the proxy would have served it, call by call, at the recorded times."""

from collections.abc import Callable, Container, Iterator
from contextlib import closing, contextmanager
from functools import cache
from hashlib import sha256
from itertools import takewhile
from typing import ParamSpec, TypeVar

from msgspec.structs import replace

from dreamd_server import limits
from dreamd_server.cli.replaying.calibrating import Calibration
from dreamd_server.cli.replaying.figures import ModelCall, Playback, Prices, Savings
from dreamd_server.compactor.backoff import Backoff
from dreamd_server.compactor.work import Compactor
from dreamd_server.core.billing import Side
from dreamd_server.core.cursors import Cursor
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Role, dump
from dreamd_server.formats.usage import ReportedUsage, model_name
from dreamd_server.formats.wire.values import Reply
from dreamd_server.memory import summarizers
from dreamd_server.proxy.choosing import LEAST_TOKENS
from dreamd_server.savings import listed_model
from dreamd_server.sessions.cache import SessionCache
from dreamd_server.sessions.proxied.calls import ProxiedCall, Sendable
from dreamd_server.sessions.proxied.listing import Listing
from dreamd_server.sessions.proxied.service import StoredConversations
from dreamd_server.sessions.service import Sessions
from dreamd_server.settings import Settings
from dreamd_server.store import calls as stored
from dreamd_server.store.opening import open_database
from dreamd_server.tokens import Tokenizer
from dreamd_server.transfer.logs.recording import RecordedCall, Recording

P = ParamSpec("P")
T = TypeVar("T")
_LEASE_SECONDS = 86_400  # nobody renews a lease here, and nobody else takes a job


class Proxy:
    """The proxy's own store and compactor, with no socket and no thread."""

    def __init__(self, settings: Settings, sessions: Sessions) -> None:
        self.is_kept = settings.store != "memory"
        self.sessions, self.conversations, self.backoff = sessions, StoredConversations(sessions), Backoff()
        model = summarizers.configured(settings, sessions.tokenizer, _inline)
        self.has_a_model = model is not None
        self._compactor = Compactor(sessions, model, _inline, self.backoff, _LEASE_SECONDS)

    def catch_up(self) -> None:
        while self._compactor.step():
            pass


def _inline(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    return function(*args, **kwargs)


@contextmanager
def opened(settings: Settings, tokenizer: Tokenizer) -> Iterator[Proxy]:
    with closing(open_database(settings)) as database:
        sessions = SessionCache(database, tokenizer.count, settings.cache_mb * limits.MIB, on_work=lambda: None)
        yield Proxy(settings, Sessions(sessions, tokenizer, settings.policy))


def play(
    proxy: Proxy, name: str, recording: Recording, repeats: Container[str], prices: Prices, advance: Callable[[], None]
) -> Playback:
    """Calls whose keys are in `repeats` are another log's to count. They only lead up to this one's own."""
    player, calls = _Player(proxy, recording), []
    for reply, call in recording.calls():
        if call.usage:  # without it, the call was interrupted
            is_repeat = call.key in repeats
            if not (is_repeat and proxy.is_kept):  # a store that is kept has it from the other log
                played = player.play(reply, call, replace(call.usage, model=model_name(call.model)))
                if not is_repeat:
                    calls.append(played)
            advance()
    states = [record.state for id in player.sessions if (record := proxy.sessions.glance(id))]
    return Playback(
        file=name,
        conversation=recording.id,
        tool=recording.tool,
        format=recording.format.name.lower(),
        is_estimated=False,
        tokenizer=proxy.sessions.tokenizer.name,
        session_id=player.sessions[0] if player.sessions and proxy.is_kept else None,
        messages=sum(not said.is_copy for said in recording.said),
        checkpoints=sum(state.committed for state in states),
        summarized_tokens=sum(state.last_cut.covered_tokens for state in states) if proxy.has_a_model else 0,
        summarizer_error=proxy.backoff.error,
        calls_not_understood=player.not_understood,
        calls=calls,
        savings=Savings.of(calls, prices),
    )


class _Player:
    def __init__(self, proxy: Proxy, recording: Recording) -> None:
        self.sessions: list[str] = []
        self.not_understood = 0
        self._proxy, self._recording, self._count = proxy, recording, proxy.sessions.tokenizer.count
        self._piece = cache(lambda index: dump(recording.said[index].message).encode())
        self._cursors: dict[int, Cursor] = {}  # by the reply that the context got
        self._calibration = Calibration(recording.format)
        self._largest = 0

    def play(self, reply: int, call: RecordedCall, usage: ReportedUsage) -> ModelCall:
        request = self._recording.request(reply)
        listing = Listing(self._recording.format, [self._piece(index) for index in request])
        self._largest = max(self._largest, usage.input_tokens)
        if listing.has_tokens(LEAST_TOKENS, self._count) and usage.is_one_pass:
            try:
                return self._stored(listing, request, reply, call, usage)
            except InvalidInput:
                self.not_understood += 1
        tokens = listing.tokens_from(0, self._count)
        if request and usage.is_one_pass:
            self._calibration.told(request[0], tokens, usage.input_tokens)
        side = Side(usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
        about = (usage.output_tokens, usage.model, call.at, usage.is_long_lived)
        return ModelCall(len(listing), tokens, tokens, 0, 0, side, side, *about)

    def _stored(
        self, listing: Listing, request: list[int], reply: int, call: RecordedCall, usage: ReportedUsage
    ) -> ModelCall:
        proxy, recording = self._proxy, self._recording
        found = proxy.conversations.find(listing)
        cursor = next((self._cursors[index] for index in reversed(request) if index in self._cursors), None)
        labels = recording.labels | {"conversation": recording.id}
        sent = proxy.conversations.take(listing, found, self._proxied_call(call, usage), labels, cursor)
        assert sent.opened
        rates = self._calibration.told(request[0], sent.opened.call.history_tokens, usage.input_tokens)
        digest = found.digests.of(len(listing))
        proxy.conversations.replied(sent, digest, self._reply(reply), usage, replayed=rates)
        proxy.catch_up()
        self._cursors[reply] = sent.cursor
        if sent.session_id not in self.sessions:
            self.sessions.append(sent.session_id)
        return self._billed(sent)

    def _proxied_call(self, call: RecordedCall, usage: ReportedUsage) -> ProxiedCall:
        listed = listed_model(usage.model)
        window = (listed and listed[1].context_window) or 0
        window *= self._largest <= window  # or else the agent had asked for a longer one
        return ProxiedCall(
            caller=sha256(self._recording.id.encode(errors="replace")).digest()[:8],
            at=call.at,
            is_long_lived=usage.is_long_lived,
            listed_window=window,
        )

    def _reply(self, first: int) -> Reply:
        said = self._recording.said
        rest = takewhile(
            lambda at: said[at].role is Role.ASSISTANT and said[at].parent == at - 1 and not said[at].call,
            range(first + 1, len(said)),
        )
        return Reply([said[at].message for at in (first, *rest)], None, is_whole=said[first].is_sent)

    def _billed(self, sent: Sendable) -> ModelCall:
        sessions = self._proxy.sessions
        record = sessions.glance(sent.session_id)
        assert record and sent.opened
        number = sent.opened.call.number
        ((call, _, billed),) = stored.page(sessions.database, record.key, range(number, number + 1))
        assert billed
        bill = billed.bill
        return ModelCall(
            last_sequence=call.last_sequence,
            history_tokens=call.history_tokens,
            context_tokens=call.context_tokens,
            cached_history_tokens=call.history_stood_tokens,
            cached_context_tokens=call.stood_tokens,
            baseline=bill.baseline,
            sent=bill.sent,
            output_tokens=bill.output_tokens,
            model=billed.model,
            at=call.at,
            is_long_lived=billed.is_long_lived,
            cache_break=bill.cause.name.lower(),
        )
