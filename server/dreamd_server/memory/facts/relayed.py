"""Words that a call's result passes on as the user's: an answer to a question, or the reason for a refusal."""

from dreamd_server.core import harnesses
from dreamd_server.core.harnesses import Tool
from dreamd_server.memory.facts.calls import convention_for
from dreamd_server.memory.facts.fact import Call, Origin, Outcome
from dreamd_server.memory.facts.safe_text import one_line

_MOST_CHARS_READ = 20_000
_QUESTION_KEYS = ("question", "prompt", "message", "query", "text")


def relayed_words(call: Call) -> tuple[str, str] | None:
    """The occasion and the words."""
    output = call.output[:_MOST_CHARS_READ]
    if call.outcome is Outcome.REFUSED:
        reason = _feedback(call, output)
        return ("refusing", reason) if reason and not harnesses.REFUSAL.search(reason[:40]) else None
    is_question = convention_for(call.tool) is Tool.QUESTION and bool(call.arguments)
    if call.outcome is Outcome.FAILED or harnesses.NO_ANSWER.search(output[:100]):
        return None
    if is_question or (call.origin is Origin.PROGRAM and harnesses.ANSWER_PREAMBLE.match(output)):
        return _answer(call, output)
    if call.origin is Origin.PROGRAM and (words := _wrapped(call, output)):
        return "", words
    return None


def _feedback(call: Call, output: str) -> str:
    if call.values:
        return " ".join(field.value for field in call.values if harnesses.FEEDBACK_KEY.fullmatch(field.key))
    found = harnesses.FEEDBACK.search(output)
    return found[found.lastindex or 0].strip() if found else ""


def _wrapped(call: Call, output: str) -> str:
    """Beside a result that went through, only a wrapper that names the user counts."""
    if call.values:
        keys = (field for field in call.values if field.key.startswith("user_") and not field.record)
        return " ".join(field.value for field in keys if harnesses.FEEDBACK_KEY.fullmatch(field.key))
    is_wrapped = output.endswith(("</feedback>", "</user_message>")) and "user" in output.lower()
    return _feedback(call, output[max(output.rfind("<feedback>"), output.rfind("<user_message>"), 0) :]) * is_wrapped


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
