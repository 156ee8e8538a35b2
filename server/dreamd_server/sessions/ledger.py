"""Records each context that a write hands out, and bills it when the model's answer or its usage comes."""

from collections.abc import Iterator
from operator import sub
from zlib import crc32

from msgspec.structs import astuple, replace

from dreamd_server import metrics
from dreamd_server.core import calls
from dreamd_server.core.billing import Bill, bill, replayed_bill
from dreamd_server.core.calls import Call, OpenCall
from dreamd_server.core.context import Context
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.gauge import Size
from dreamd_server.core.log import SYSTEM_PIN
from dreamd_server.core.room import least_default_window, usual_reply_tokens
from dreamd_server.formats.usage import ReportedUsage
from dreamd_server.sessions.cache import Held
from dreamd_server.store import calls as stored
from dreamd_server.store import packing
from dreamd_server.store.calls import Billed, Scene
from dreamd_server.store.database import Statement

_LEAST_LACKING = 1_000  # tokens that a context lacks of its history; fewer are too few to take a rate from


class Ledger:
    """The calls and bills of one write. Save its `statements` with the write, and then call `count`."""

    def __init__(self, held: Held) -> None:
        self._held, self._state = held, held.record.state
        self._new: list[tuple[Call, Context]] = []
        self._placed: list[Statement] = []
        self._billed: list[tuple[Call, Billed]] = []
        self._final: list[Bill] = []

    def settle(self, cursor: Cursor | None, usage: ReportedUsage | None, has_reply: bool, at: float) -> None:
        """Bills the previous call, if this write brings its reply or its usage. Call it before the session changes.

        Usage may come later than the reply, but not later than the next reply.
        """
        account, context = self._state.account, self._held.session.context
        is_of_the_answered = account.answered and cursor and cursor.digest == account.answered.call.digest
        is_of_this_context = cursor and cursor.digest == context.digest and context.log.last_sequence
        if (usage or has_reply) and is_of_this_context and not is_of_the_answered:
            self.record(context, at)  # not yet recorded if the caller took its context from GetContext
            self._placed = list(self._rows_of_new_calls())  # before the write can take the log elsewhere
        latest = account.latest
        is_of_the_latest = latest and latest.is_models_turn and (not cursor or cursor.digest == latest.call.digest)
        if latest and is_of_the_latest and (usage or has_reply):
            self._count_answered()
            account.cached, account.latest = latest.cached, None
            account.answered = latest if self._state.gauge.reported and not usage else None
            self.bill(latest, usage, is_final=not account.answered)
        elif account.answered and usage:
            self.bill(account.answered, usage)
            account.answered = None

    def bill(
        self, opened: OpenCall, usage: ReportedUsage | None, is_replayed: bool = False, is_final: bool = True
    ) -> None:
        """Bills a call. It is not final while its usage is still expected, so that the metrics count it only once."""
        account, call = self._state.account, opened.call
        if usage:
            account.model = usage.model or account.model
            account.has_cached |= bool(usage.cache_read_tokens or usage.cache_write_tokens)
            account.is_long_lived = usage.is_long_lived if usage.cache_write_tokens else account.is_long_lived
        if usage and is_replayed:
            figures = replayed_bill(call, self._state.format, account, usage)
        else:
            figures = bill(call, self._state.format, account, usage)
        self._billed.append((call, Billed(figures, account.model, account.is_long_lived)))
        if is_final:
            self._final.append(figures)

    def moved(self) -> None:
        """Call it after a rewind or a change of branch: the latest call will never be answered."""
        account = self._state.account
        account.latest, account.cached = None, account.cached and account.cached.moved_to(self._held.session.context)

    def record(self, context: Context, at: float, listed_window: int = 0) -> OpenCall:
        """Records a context as a call. One that is handed out again, with nothing in between, is the same call."""
        account, log = self._state.account, context.log
        cursor = context.cursor(0)
        if account.latest and account.latest.cursor == cursor and not self._state.conversation:
            return account.latest
        prompt = crc32(log[log.state.pins[SYSTEM_PIN]].json.encode()) if SYSTEM_PIN in log.state.pins else 0
        history, cached = calls.history_tokens(log), account.cached
        is_same_prompt = cached is not None and cached.prompt == prompt
        stood = calls.stood_tokens(context, cursor, cached.cursor) if cached and is_same_prompt else 0
        model = self._state.model(self._state.policy)
        rates, size = model.rates, context.size
        lacking = Size(*map(sub, calls.history_size(log), size))
        scale = max(rates.of(lacking) / lacking.tokens, 0) if lacking.tokens > _LEAST_LACKING else rates.scale
        window = model.limits.window or listed_window or least_default_window(model.format)
        account.calls += 1
        call = Call(
            number=account.calls,
            at=at,
            last_sequence=log.last_sequence,
            digest=cursor.digest,
            context_tokens=context.tokens,
            history_tokens=history,
            stood_tokens=stood,
            history_stood_tokens=min(cached.history_tokens, history) if cached and is_same_prompt else 0,
            lost_tokens=cached.cursor.tokens + cached.dropped_tokens - stood if cached else 0,
            is_callers_change=cached is not None and (not is_same_prompt or stood == cached.cursor.tokens),
            idle_seconds=max(round(at - cached.at), 0) if cached else 0,
            fixed_tokens=round(rates.fixed + rates.of(size) - scale * size.tokens),
            scale_percent=round(scale * 100),
            window_tokens=window - usual_reply_tokens(window),
            memory_tokens=context.memory_tokens,
        )
        self._new.append((call, context))
        account.latest = OpenCall(call, cursor, prompt, log.end.last_reply < log.end.last_unpinned)
        return account.latest

    def statements(self) -> Iterator[Statement]:
        """Read these only once the new messages have been given a run, because a call's scene names that run."""
        key = self._held.record.key
        yield from self._placed
        yield from self._rows_of_new_calls()
        yield from (stored.billing(key, call, billed) for call, billed in self._billed)

    def count(self) -> None:
        for figures in self._final:
            metrics.count_call(figures)

    def _rows_of_new_calls(self) -> Iterator[Statement]:
        new, self._new = self._new, []
        return (stored.adding(self._held.record.key, call, self._scene_if_changed(context)) for call, context in new)

    def _count_answered(self) -> None:
        account = self._state.account
        if account.answered:
            self._final.append(bill(account.answered.call, self._state.format, account, None))

    def _scene_if_changed(self, context: Context) -> bytes | None:
        account, marks = self._state.account, context.log.state
        path = replace(self._held.record.path, stored_through=0)
        scene = Scene(path, context.view, astuple(context.policy), marks.gives_handles, marks.names_recall)
        packed = packing.encode(scene)
        is_same, account.scene = account.scene == packed, packed
        return None if is_same else packed
