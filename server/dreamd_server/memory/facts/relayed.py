"""Words that a call's result passes on as the user's: an answer to a question, or the reason for a refusal."""

from dreamd_server.core import harnesses
from dreamd_server.core.harnesses import Tool
from dreamd_server.core.safe_text import one_line
from dreamd_server.memory.facts.fact import Call, Kind, Origin, Outcome

_MOST_CHARS_READ = 20_000
_QUESTION_KEYS = ("question", "prompt", "message", "query", "text")


def relayed_words(kind: Kind, call: Call) -> tuple[str, str] | None:
    """The occasion and the words."""
    output = call.output[:_MOST_CHARS_READ]
    if call.outcome is Outcome.REFUSED:
        reason = refusers_words(call)
        return ("refusing", reason) if reason else None
    if call.outcome is Outcome.FAILED or harnesses.NO_ANSWER.search(output[:100]):
        return None
    if call.convention is Tool.QUESTION:
        return _answer(call, output)
    if call.origin is not Origin.PROGRAM or kind is Kind.LOOKUP:
        return None
    if harnesses.ANSWER_PREAMBLE.match(output):
        return _answer(call, output)
    return ("", words) if (words := _wrapped(call, output)) else None


def refusers_words(call: Call) -> str:
    reason = _feedback(call, call.output[:_MOST_CHARS_READ]) if call.is_refused_by_a_person else ""
    return "" if harnesses.REFUSAL.match(reason) else reason


def _feedback(call: Call, output: str) -> str:
    if call.values:
        return " ".join(field.value for field in call.values if harnesses.FEEDBACK_KEY.fullmatch(field.key))
    found = harnesses.FEEDBACK.search(output)
    return found[found.lastindex or 0].strip() if found else ""


def _wrapped(call: Call, output: str) -> str:
    """Beside a result that went through, only a wrapper that names the user counts."""
    if call.values:
        return " ".join(f.value for f in call.values if harnesses.ANSWER_KEY.fullmatch(f.key) and not f.record)
    is_wrapped = output.endswith(("</feedback>", "</user_message>")) and "user" in output.lower()
    if not is_wrapped:
        return ""
    return _feedback(call, output[max(output.rfind("<feedback>"), output.rfind("<user_message>"), 0) :])


def _answer(call: Call, output: str) -> tuple[str, str] | None:
    questions = [field.value for field in call.arguments if field.key in _QUESTION_KEYS]
    if call.values:
        echoed = (*_QUESTION_KEYS[:2], "choices_offered", "choices", "options", "status", "skipped")
        words = "; ".join(field.value for field in call.values if field.key not in echoed)
    else:
        words = _feedback(call, output) if output.startswith("<") else harnesses.ANSWER_PREAMBLE.sub("", output)
    asked = " ".join(question for question in questions if question not in words)
    occasion = f'answering "{one_line(asked, 300)}"' if asked else "answering"
    return (occasion, words.strip()) if words.strip() else None
