"""What a context has of a message, and if nothing, why."""

from enum import IntEnum

from dreamd_server.core.context import Context
from dreamd_server.core.layout.serving import Kind


class Sight(IntEnum):
    """Numbered as the proto's `Place`."""

    VERBATIM = 1
    SHORTENED = 2
    CARRIED = 3
    MEMORY = 4
    LEFT_OUT = 5
    REPLACED_PIN = 6
    DROPPED = 7
    OTHER_BRANCH = 8
    NOT_YET_SAID = 9


def sights(context: Context, sequences: list[int]) -> dict[int, Sight]:
    """What the context has of each of these messages, which must be from its own log."""
    log, view = context.log, context.view
    # A merged message has the number of only one of its parts, so `history` has the last word.
    kinds = {served.sequence: served.kind for served in (*context.system, *context.messages, *context.history)}

    def sight(sequence: int) -> Sight:
        if kinds.get(sequence) is Kind.SHORTENED:
            return Sight.CARRIED if sequence in context.carried else Sight.SHORTENED
        if sequence in kinds:
            return Sight.VERBATIM
        entry = log[sequence]
        if log.state.pins.get(entry.pin) == sequence:
            return Sight.DROPPED if entry.keeps_its_place else Sight.VERBATIM
        if entry.pin:
            return Sight.REPLACED_PIN
        if sequence in context.carried:
            return Sight.CARRIED
        if sequence <= view.checkpoint.last_sequence:
            return Sight.MEMORY
        return Sight.LEFT_OUT if sequence in view.left_out else Sight.DROPPED

    return {sequence: sight(sequence) for sequence in sequences}
