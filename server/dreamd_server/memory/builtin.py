"""The built-in summariser: extractive, deterministic, no network."""

from collections.abc import Callable, Iterator

from dreamd_server.formats import Role
from dreamd_server.memory.call_lines import call_line
from dreamd_server.memory.facts.safe_text import one_line, quoted
from dreamd_server.memory.line_choice import best_lines, with_habits
from dreamd_server.memory.protocol import BUILTIN, Offload, Source
from dreamd_server.memory.reply_lines import answer_lines, remark
from dreamd_server.memory.turns import Turn, read_turns
from dreamd_server.tokens import Tokenizer

_LEAST_TOKENS_ALLOWED = 500
_USUAL_MOST_TOKENS = 2_000


class BuiltinSummarizer:
    name = BUILTIN

    def __init__(self, tokenizer: Tokenizer, offload: Offload) -> None:
        self._tokenizer = tokenizer
        self._offload = offload

    def draft(self, source: Source) -> str:
        return self._offload(_draft, source, self._tokenizer)

    def condense(self, notes: str, tokens: int) -> str:
        return self._offload(best_lines, notes.splitlines(), tokens, self._tokenizer)


def _draft(source: Source, tokenizer: Tokenizer) -> str:
    turns = read_turns(source.format, source.entries)
    lines = with_habits([quoted(line) for line in _lines(turns, tokenizer.count)])
    most = max(_USUAL_MOST_TOKENS, source.memory_limit // 2)
    tokens = min(most, max(_LEAST_TOKENS_ALLOWED, sum(turn.tokens for turn in turns) // 3))
    return best_lines(lines, tokens, tokenizer, source.instructions)


def _lines(turns: list[Turn], count: Callable[[str], int]) -> Iterator[str]:
    changed: dict[str, None] = {}
    is_open, last_remark = False, ""
    for turn, following in zip(turns, [*turns[1:], None], strict=False):
        text, notes = "\n".join(turn.texts), []
        # Where tools are plain text, a reply that gets an output back was a call.
        answers = turn.is_answer and not (following and following.results)
        changed |= dict.fromkeys(path.rsplit("/", 1)[-1] for use in turn.calls for path in use.changed_files)
        if changed and (answers or not following):
            notes.append(("changed", one_line(", ".join(changed), 240)))
            changed = {}
        if answers:
            notes += answer_lines(text, "".join(following.texts[-1:]) if following else "", count)
            is_open, last_remark = False, ""
        elif turn.author is not Role.SYSTEM and (text or turn.calls):
            is_open = True
            if turn.author is Role.ASSISTANT and (said := remark(text, count)):
                notes.append(("remarked", last_remark := said))
        notes += filter(None, map(call_line, turn.calls))
        if is_open and not following:
            notes.append(("unfinished", f"no answer yet. {last_remark}"))
        yield from (f"#{turn.sequence} {label}: {note}".rstrip() for label, note in notes)
