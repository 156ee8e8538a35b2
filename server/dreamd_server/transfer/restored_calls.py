"""Checks the calls of an export, and makes their rows."""

from msgspec.structs import astuple

from dreamd_server.core.policy import RANGES
from dreamd_server.errors import InvalidInput
from dreamd_server.formats.usage import model_name
from dreamd_server.store import calls, packing
from dreamd_server.store.calls import Billed, Scene
from dreamd_server.store.database import Statement
from dreamd_server.store.records import Record
from dreamd_server.store.runs import Path
from dreamd_server.transfer import lines

_LARGEST_FIGURE = 10**11  # as seconds, the year 5138


class RestoredCalls:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._statements: list[Statement] = []

    def add(self, line: lines.CallLine, path: Path) -> int:
        """Returns how many statements are waiting."""
        state, call, bill = self._record.state, line.call, line.bill
        figures = [
            *astuple(call),
            *((*astuple(bill.sent), *astuple(bill.baseline), bill.output_tokens) if bill else ()),
        ]
        is_in_range = all(abs(figure) < _LARGEST_FIGURE for figure in figures if not isinstance(figure, bytes))
        if (
            call.number != state.account.calls + 1
            or call.at < 0
            or not is_in_range
            or line.policy.keys() - RANGES.keys()
        ):
            raise InvalidInput(f"call {call.number} is out of place, or has a figure or a field that cannot be")
        policy = astuple(state.policy.changed(line.policy))
        scene = packing.encode(Scene(path, line.view, policy, line.gives_handles, line.names_recall))
        self._statements.append(calls.adding(self._record.key, call, None if scene == state.account.scene else scene))
        state.account.calls, state.account.scene = call.number, scene
        if bill:
            billed = Billed(bill, model_name(line.model), line.is_long_lived)
            self._statements.append(calls.billing(self._record.key, call, billed))
        return len(self._statements)

    def statements(self) -> list[Statement]:
        waiting, self._statements = self._statements, []
        return waiting
