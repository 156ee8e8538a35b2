"""What a call's result shows of its outcome. Where it shows nothing, the outcome stays unknown."""

import re

from dreamd_server.core import harnesses
from dreamd_server.memory.facts.fact import Call, Kind, Origin, Outcome
from dreamd_server.memory.facts.json_fields import fields_of, first_value

_OPENING_CHARS = 300
_FAILURE = re.compile(
    r"\W{0,4}(?:tool_use_error|\w{0,30}error|\w{0,30}exception|traceback|fatal|failed|failure|unable to|could not"
    r"|cannot|(?:\w{1,30} ){1,3}failed(?=[:.]| to| with|\Z)|tool \w{1,40} not found|an error occurred)\b",
    re.I,
)
_SUCCESS = re.compile(
    r"\b(?:success(?:ful(?:ly)?)?|updated|created|written|wrote|edited|applied|saved|replaced|inserted|done|ok)\b", re.I
)
_DOUBT = re.compile(
    r"\b(?:no|not|nothing|none|never|0|fail\w*|error|unable|cannot|denied|rejected|blocked|skipped|reverted|cancell?ed"
    r"|would|will|must|should|before|if|pending|dry.run|awaiting)\b|n['’]t\b",
    re.I,
)
_FIRST_SENTENCE = re.compile(r"[^\n]{0,600}?(?=[.:!] |\n|\Z)")
_PATH = re.compile(r"\S*[/\\]\S*|\w+\.\w+")
_HANDLE_KEY = re.compile(r"(?:job|task|run|session|process|operation|execution|build)_?id|handle|pid|id", re.I)
_ENDED = re.compile(r"\b(?:finished|completed|succeeded)\b", re.I)
_NAMES_THE_CALL = re.compile("tool|operation", re.I)
_REJECTS = re.compile("reject|deny|decline|refuse|review|moderat", re.I)
_KEYS_OF_A_VERDICT = {
    "status",
    "state",
    "approved",
    "ok",
    "success",
    "error",
    "message",
    "reason",
    "feedback",
    "comment",
}
_NOTHING = ("", "0", "false")
_OUTCOME_OF_STATUS = {
    **dict.fromkeys(("ok", "success", "succeeded", "done", "completed", "complete", "finished"), Outcome.DONE),
    **dict.fromkeys(("error", "failed", "failure", "killed", "cancelled", "canceled", "timeout"), Outcome.FAILED),
    **dict.fromkeys(("denied", "rejected", "declined"), Outcome.REFUSED),
    **dict.fromkeys(("running", "queued", "started", "in_progress", "async_launched"), Outcome.RUNNING),
}


def outcome_named(status: str) -> Outcome:
    return _OUTCOME_OF_STATUS.get(status.lower(), Outcome.UNKNOWN)


def read_result(kind: Kind, call: Call, output: str, is_error: bool) -> None:
    """Fills in the call's output, values, exit code, handle and outcome."""
    runs = bool(call.command) or kind is Kind.POLL or not call.tool
    output = output.removeprefix(harnesses.AHEAD_OF_ANY_RESULT)
    header = found[0] if (found := harnesses.COMMAND_HEADER.match(output)) else ""
    call.output = output[len(header) :]
    call.values = fields_of(call.output) or []
    call.reported = _reported(call)
    if runs or kind is Kind.EDIT:
        _open_envelope(call, header)
    if call.exit_code is None and (call.command or call.origin is Origin.PROGRAM):
        _read_handle(kind, call, header)
    call.outcome = _outcome(kind, call, is_error or header.startswith("Script failed"))


def _reported(call: Call) -> Outcome:
    if call.values:
        return outcome_named(next((field.value for field in call.values if field.key in ("status", "state")), ""))
    tagged = outcome_named(call.output[:_OPENING_CHARS].partition("<status>")[2].partition("<")[0])
    return tagged or Outcome(len(call.output) < _OPENING_CHARS and _states(_ENDED, call.output))


def _open_envelope(call: Call, header: str) -> None:
    """Takes the exit code from around a command's output: a header, a last line, or JSON."""
    code = next((field.value for field in call.values if field.key in ("exit_code", "exitCode", "returncode")), "")
    printed = [field.value for field in call.values if field.key in ("output", "stdout", "stderr") and not field.record]
    if printed:
        call.handle = first_value(call.values, "session_id")
        call.output, call.values = "\n".join(printed).strip(), []
    elif not code:
        edges = header or f"{call.output[:40]}\n{call.output[-60:].strip().rpartition(chr(10))[2]}"
        code = found[found.lastindex or 0] if (found := harnesses.EXIT_CODE.search(edges)) else ""
    if re.fullmatch(r"\d{1,3}", code, re.A) and not (call.handle and call.output.startswith("Background")):
        call.exit_code, call.handle = int(code), ""


def _read_handle(kind: Kind, call: Call, header: str) -> None:
    is_sent_away = any("background" in field.key and field.value == "true" for field in call.arguments)
    if kind in (Kind.LOOKUP, Kind.EDIT) and not (is_sent_away or "running" in header):
        return  # the output is what was read, which may speak of any job
    if call.values:
        if call.reported is Outcome.RUNNING:
            call.handle = next((f.value for f in call.values if not f.record and _HANDLE_KEY.fullmatch(f.key)), "")
    elif running := harnesses.STILL_RUNNING.search(header if "running" in header else _first_line(call.output)):
        call.handle = running[1]
    if not re.fullmatch(r"[\w.:/-]{1,80}", call.handle, re.A):
        call.handle = ""


def _first_line(text: str) -> str:
    return text[:_OPENING_CHARS].lstrip().partition("\n")[0]


def _outcome(kind: Kind, call: Call, is_error: bool) -> Outcome:
    # A harness's refusal is short or is flagged, and has no exit code. Other text is only about a refusal.
    may_be_refusal = is_error or (len(call.output) < 2_000 if kind is not Kind.LOOKUP else _is_a_remark(call))
    if call.exit_code is None and may_be_refusal and _is_refusal(call, call.output, is_error):
        return Outcome.REFUSED
    if call.handle:
        return Outcome.RUNNING
    if call.exit_code is not None:
        return Outcome.FAILED if call.exit_code else Outcome.DONE
    if call.values:
        outcome = _outcome_in(call, is_a_record=kind is Kind.LOOKUP)
        return Outcome.FAILED if is_error and outcome is not Outcome.REFUSED else outcome
    if is_error or (_FAILURE.match(call.output) and (kind is not Kind.LOOKUP or _is_a_remark(call))):
        return Outcome.FAILED
    if kind is Kind.PLAN:
        return Outcome.DONE if harnesses.APPROVAL.match(call.output) else Outcome.UNKNOWN
    is_confirmed = kind is Kind.EDIT and _states(_SUCCESS, call.output)
    return Outcome.DONE if is_confirmed else Outcome.UNKNOWN


def _states(claim: re.Pattern[str], output: str) -> bool:
    """Whether its first sentence makes the claim, and nothing there casts doubt on it."""
    opening = _PATH.sub("", found[0]) if (found := _FIRST_SENTENCE.match(output.lstrip())) else ""
    return bool(claim.search(opening)) and not _DOUBT.search(opening)


def _is_refusal(call: Call, text: str, is_error: bool) -> bool:
    line = harnesses.AHEAD_OF_A_REFUSAL.sub("", _first_line(text), count=1)
    call.is_refused_by_a_person = bool(harnesses.REFUSAL_BY_A_PERSON.match(line))
    if is_error or _FAILURE.match(text):
        return bool(harnesses.REFUSAL.match(line) or harnesses.REFUSAL_IN_AN_ERROR.search(line))
    if call.origin is Origin.PAGE and not _NAMES_THE_CALL.search(line):
        return False
    # "Request rejected" is how `reject_request` succeeds.
    return call.is_refused_by_a_person or bool(harnesses.REFUSAL.match(line) and not _REJECTS.search(call.tool))


def _is_a_remark(call: Call) -> bool:
    """Too short to be the file, page or record that was asked for."""
    return len(call.output) < 2 * _OPENING_CHARS and not call.values


def _outcome_in(call: Call, is_a_record: bool) -> Outcome:
    """A record's status is that of the thing that it describes, not of the call."""
    values = call.values
    error = first_value(values, "error", "errors") or next((f.value for f in values if f.parent == "error"), "")
    verdict = first_value(values, "ok", "success")
    named = Outcome.UNKNOWN if is_a_record else outcome_named(first_value(values, "status", "state"))
    is_only_a_verdict = all(field.key in _KEYS_OF_A_VERDICT for field in values) and not _REJECTS.search(call.tool)
    if is_only_a_verdict and (named is Outcome.REFUSED or first_value(values, "approved") == "false"):
        call.is_refused_by_a_person = bool(first_value(values, "feedback", "comment")) or "user" in call.output.lower()
        # A bank may decline a payment too, which then was tried and failed.
        return Outcome.REFUSED if call.is_refused_by_a_person or named is not Outcome.REFUSED else Outcome.FAILED
    if error not in _NOTHING or verdict == "false":
        return Outcome.REFUSED if _is_refusal(call, error, is_error=True) else Outcome.FAILED
    if named is Outcome.FAILED and first_value(values, "status", "state").lower().startswith(("cancel", "kill")):
        return Outcome.UNKNOWN  # which may be just what the call was for
    return named if named in (Outcome.DONE, Outcome.FAILED) else Outcome(verdict == "true")
