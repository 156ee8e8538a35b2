"""Calls and their bills, as protobuf messages."""

from collections.abc import Iterable

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.api.conversions import timestamp
from dreamd_server.core.billing import Cause, Side
from dreamd_server.sessions.history.charting import CallSpan
from dreamd_server.store.calls import DAY_SECONDS, StoredCall, Sums
from dreamd_server.store.records import Record

_EXPIRED = -1


def call(stored: StoredCall, branch: int | None) -> pb.Call:
    facts, view = stored.call, stored.scene.view
    converted = pb.Call(
        number=facts.number,
        create_time=timestamp(facts.at),
        last_sequence=facts.last_sequence,
        context_tokens=facts.context_tokens,
        history_tokens=facts.history_tokens,
        stood_tokens=facts.stood_tokens,
        tail_first_sequence=1,
        branch=_EXPIRED if branch is None else branch,
    )
    if not facts.is_whole_list:
        converted.memory_tokens, converted.tail_first_sequence = facts.memory_tokens, view.start
        converted.checkpoint, converted.memory_last_sequence = view.checkpoint.number, view.checkpoint.last_sequence
    if stored.billed:
        bill, model, is_long_lived = stored.billed
        sizes = _sizes(bill.sent, bill.baseline, bill.output_tokens)
        converted.bill.MergeFrom(
            pb.Bill(is_measured=bill.is_measured, model=model, is_long_lived=is_long_lived, calls=1)
        )
        converted.bill.MergeFrom(sizes)
        converted.cache_break = int(bill.cause)  # type: ignore[assignment]
    return converted


def span(found: CallSpan, branch: int | None) -> pb.CallSpan:
    """`branch` is that of its peak."""
    return pb.CallSpan(
        first_number=found.numbers[0],
        last_number=found.numbers[-1],
        peak=call(found.peak, branch),
        least_context_tokens=found.least_context_tokens,
        adoptions=found.adoptions,
        breaks_by_dreamd=found.breaks[Cause.DREAMD],
        breaks_by_caller=found.breaks[Cause.CALLER],
        breaks_by_time=found.breaks[Cause.TIME],
    )


def session_savings(record: Record, sums: Iterable[Sums]) -> pb.SessionSavings:
    return pb.SessionSavings(session_id=record.id, labels=record.labels, savings=map(savings, sums))


def savings(sums: Sums) -> pb.Savings:
    bill = pb.Bill(is_measured=sums.is_measured, model=sums.model, is_long_lived=sums.is_long_lived, calls=sums.calls)
    bill.MergeFrom(_sizes(sums.sent, sums.baseline, sums.output_tokens))
    by_dreamd, by_caller, by_time = sums.breaks
    day = timestamp(sums.day * DAY_SECONDS)
    return pb.Savings(
        day=day, bill=bill, breaks_by_dreamd=by_dreamd, breaks_by_caller=by_caller, breaks_by_time=by_time
    )


def _sizes(sent: Side, baseline: Side, output_tokens: int) -> pb.Bill:
    def tokens(side: Side) -> pb.InputTokens:
        return pb.InputTokens(
            total=side.input_tokens, cache_read=side.cache_read_tokens, cache_write=side.cache_write_tokens
        )

    return pb.Bill(sent=tokens(sent), baseline=tokens(baseline), output_tokens=output_tokens)
