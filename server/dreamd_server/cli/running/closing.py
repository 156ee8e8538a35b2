"""The line with which a run ends."""

from dreamd_server.cli import counting
from dreamd_server.cli.running.channel import Counts


def closing_line(counts: Counts, program: str) -> str:
    if not counts.calls:
        return f"no model call came through. If {program} made any, they went straight to its provider."
    calls = f"{counts.calls:,} model call{'' if counts.calls == 1 else 's'}"
    if counts.compacted and counts.tokens_left_out > 0:
        line = (
            f"compacted {counts.compacted:,} of {calls}; {counts.tokens_left_out:,} tokens of messages were not sent."
        )
    else:
        line = f"nothing was saved in {calls}."
    if counts.fell_back:
        line += f" {counts.fell_back:,} fell back after a fault or a refusal."
    if counts.outgrown:
        line += (
            " A conversation may no longer fit its model without dreamd: resume it with `dreamd run`,"
            " or have the agent /compact it there before you go on without."
        )
    if counts.lacks_vocabulary:
        line += f" {counting.ESTIMATED}"
    return line
