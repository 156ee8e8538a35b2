"""What kind of thing a call does, by its tool's name and the shape of its arguments."""

import re
from functools import lru_cache
from itertools import groupby

from dreamd_server.core import harnesses
from dreamd_server.core.harnesses import Tool
from dreamd_server.core.safe_text import one_line
from dreamd_server.memory.facts import shell
from dreamd_server.memory.facts.fact import Call, Field, Kind, Origin, Todo
from dreamd_server.memory.facts.json_fields import fields_at, fields_of, first_value
from dreamd_server.memory.facts.masking import names_a_secret

_NAME_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORD = re.compile(r"[a-z_]{1,30}")
_EDITING = {"edit", "write", "create", "replace", "insert", "patch", "append", "save", "diff", "update"}
_CHANGING = (_EDITING - {"diff"}) | {
    *("delete", "remove", "move", "rename", "alter", "drop", "set", "cancel", "send", "add", "post", "put", "merge"),
    *("book", "pay", "charge", "refund", "submit", "mark", "close", "assign", "upload", "publish", "start", "stop"),
}
_LOOKING = {
    *("read", "view", "get", "fetch", "list", "ls", "describe", "search", "find", "grep", "glob", "query", "lookup"),
    *("look", "select", "explain", "show", "retrieve", "inspect", "count", "calculate", "calculator", "compute"),
    *("browse", "visit", "navigate", "scrape", "crawl", "screenshot", "snapshot", "status", "info"),
}
_ON_THE_WEB = {"web", "webpage", "page", "url", "http", "browse", "browser", "visit", "navigate", "scrape", "crawl"}
_OF_DOCUMENTS = {"file", "files", "doc", "docs", "document", "pdf", "article", "wiki", "wikipedia", "attachment"}
_SQL = re.compile(r"\s{0,80}(select|explain|insert|update(?=.{1,80} set )|delete from|create|alter|drop)\b", re.I)
_PATH_KEY = re.compile(r"(?:^|[_.-]|(?<=[a-z])(?=[A-Z]))(?i:(?:file)?paths?|file(?:s|_?name)?)$")
_URL_KEY = re.compile(r"(?:^|_)(?:urls?|uri|link|href)$", re.I)
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.{1,300})$", re.M)
_CODE_FILE = re.compile(r"\.(?:pyi?|go|[cm]?[jt]sx?|rs|java|kt|swift|rb|php|c|h|cc|cpp|hpp|cs|scala|sh|sql|proto|vue)$")
_SCRIPTED_ARGUMENT = re.compile(r"(\w{1,30})\"?: ?(?:\"((?:[^\"\\]|\\.){0,4000})\"|`([^`]{0,4000})`|(\d{1,20}))")
_CHECKLIST_ITEM = re.compile(r"^[ \t]{0,8}(?:[-*] |\d{1,3}\. )?\[([ xX-])\] (.{1,500})", re.M)
_CHECKLIST_STATUS = {" ": "pending", "-": "in progress", "x": "done", "X": "done"}
_ABOUT_TODOS = re.compile("todo|plan|task|step|checklist", re.I)
_SHELLS = {"bash", "shell", "sh", "exec", "execute", "run", "terminal", "command", "cmd"}
_PEOPLE = {"user", "human", "customer", "operator", "elicit"}
_MOST_FILES = 200

_KIND_OF_TOOL = {
    Tool.PLAN: Kind.PLAN,
    Tool.TODO: Kind.TODO,
    Tool.SUBAGENT: Kind.DELEGATION,
    Tool.POLL: Kind.POLL,
}


@lru_cache(maxsize=1_024)
def _words(tool: str) -> tuple[str, ...]:
    """Without the server or namespace that it belongs to."""
    return tuple(word.lower() for word in _NAME_WORDS.findall(re.split(r"__|[./:]", tool)[-1]))


@lru_cache(maxsize=1_024)
def convention_named(tool: str) -> Tool | None:
    name = " ".join(_words(tool))
    return next((known for known, names in harnesses.TOOLS.items() if names.fullmatch(name)), None)


def unwrapped(tool: str, arguments: str) -> tuple[str, list[Field]]:
    """The tool and its arguments. For a script that calls one tool, once or several times, they are that tool's."""
    if (fields := fields_of(arguments)) is not None:
        return tool, fields
    inner = list(harnesses.SCRIPTED_CALL.finditer(arguments[:100_000])) if tool == "exec" else []
    if len({call[1] for call in inner}) != 1:
        return tool, [Field("", "", arguments)]
    if len(inner) == 1 and (fields := fields_at(arguments, inner[0].end())) is not None:
        return inner[0][1], fields
    pairs = _SCRIPTED_ARGUMENT.findall(arguments[inner[0].end() : 20_000])
    fields = [
        Field("", key, "".join(values).replace('\\"', '"') + (";" if key == "cmd" else "")) for key, *values in pairs
    ]
    return inner[0][1], fields or [Field("", "", arguments.replace("\\n", "\n"))]


def understood(tool: str, arguments: list[Field]) -> tuple[Kind, Call]:
    call = Call(one_line(tool, 64), arguments)
    _read_todos(call)
    call.convention = _convention_of(call)
    if call.convention:
        call.origin = Origin.FILE if call.convention is Tool.SKILL else Origin.PROGRAM
        return _KIND_OF_TOOL.get(call.convention, Kind.BOOKKEEPING), call

    patched = [path for field in arguments if "*** " in field.value for path in _PATCHED_FILE.findall(field.value)]
    named = [field.value for field in arguments if len(field.value) <= 300 and _PATH_KEY.search(field.key)]
    call.files = _paths(patched or named)
    if patched:
        return Kind.EDIT, call
    command = " ".join(field.value for field in arguments if field.key in ("command", "cmd", "commands"))
    # In a tool that is no shell, a `command` of one word names what it should do.
    if command and (not _WORD.fullmatch(command) or _SHELLS.intersection(_words(call.tool))):
        return _read_command(call, shell.bare(command)), call

    verbs = _verbs(call)
    has_url = any(_URL_KEY.search(field.key) for field in arguments if not field.record)
    is_a_list = any(field.value.count("\n") >= 2 for field in arguments)
    if is_a_list and not call.files and verbs & {"plan", "approval", "proposal"}:
        return Kind.PLAN, call
    if call.files and verbs & _EDITING:
        return Kind.EDIT, call
    checks = "check" in verbs and not verbs & {"in", "out"}
    looks = bool(verbs & _LOOKING or checks or ("open" in verbs and (call.files or has_url))) and not verbs & _CHANGING
    if verbs & _ON_THE_WEB or (has_url and not verbs & _CHANGING):
        call.origin = Origin.PAGE
    elif looks and (call.files or verbs & {"grep", "glob"}):
        call.origin = _origin_of(call.files)
    elif looks and verbs & _OF_DOCUMENTS:
        call.origin = Origin.FILE
    return (Kind.LOOKUP if looks else Kind.ACTION), call


def _convention_of(call: Call) -> Tool | None:
    """A harness's own tool is known by its name together with its arguments, or by their shape alone."""
    named, keys, words = convention_named(call.tool), {field.key for field in call.arguments}, set(_words(call.tool))
    if call.replaces_todos or (named is Tool.TODO and call.todos):
        return Tool.TODO
    if keys & {"question"} and (words & _PEOPLE or keys & {"choices", "options"}):
        return Tool.QUESTION
    if named is Tool.TODO or (named is Tool.QUESTION and not keys):
        return None
    wanted = harnesses.ARGUMENTS.get(named) if named else None
    return named if not (wanted and keys - {""}) or any(map(wanted.fullmatch, keys)) else None


def _paths(named: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, (one_line(path, 300) for path in named[:_MOST_FILES]))))


def _origin_of(files: list[str]) -> Origin:
    """A search of folders is taken for one of code."""
    folders = (path for path in files if not _CODE_FILE.search(path))
    is_code = all("." not in path.rpartition("/")[2].rstrip(".") for path in folders)
    return Origin.CODE if is_code and not names_a_secret(" ".join(files)) else Origin.FILE


def _read_command(call: Call, command: str) -> Kind:
    call.command, kind = command, shell.kind_of(command)
    call.files = _paths(shell.printed_files(command)) if kind is Kind.LOOKUP else []
    if shell.fetches_a_page(command):
        call.origin = Origin.PAGE
    elif kind is Kind.LOOKUP:
        call.origin = _origin_of(call.files)
    elif shell.prints_a_file(command):
        call.origin = Origin.FILE
    return kind


def _verbs(call: Call) -> set[str]:
    """A tool may name its action in an argument."""
    verbs = set(_words(call.tool))
    for _, key, value, _ in call.arguments:
        if key in ("command", "action", "operation", "method", "type") and len(value) <= 30:
            # An editor that is told to `view` only looks, whatever its name.
            verbs = {*_words(value), *(verbs - _EDITING if value in _LOOKING and call.files else verbs)}
        elif key in ("query", "sql", "statement") and (statement := _SQL.match(value)):
            verbs.update(_words(statement[1].lower()))
    return verbs


def _read_todos(call: Call) -> None:
    """A list of items that each have a status, a checklist in text, or a change to one item."""
    arguments, is_named = call.arguments, convention_named(call.tool) is Tool.TODO
    words = set(_words(call.tool))
    may_be_a_list = is_named or (_ABOUT_TODOS.search(call.tool) and not words & {"create", "add"})
    for record, group in groupby(arguments, key=lambda field: field.record):
        fields = list(group)
        if not (may_be_a_list or fields[0].parent.lower().startswith(("todo", "checklist"))):
            continue
        item = {field.key: field.value for field in fields}
        text, status = next(filter(None, map(item.get, harnesses.TODO_TEXT_KEYS)), ""), item.get("status", "")
        if record:
            is_item = bool(status and (is_named or harnesses.TODO_OPEN.fullmatch(status) or is_closed(status)))
        else:  # a tracker's own tasks come through a server, whose name stands ahead of the tool's
            is_item = is_named and "__" not in call.tool and ("taskId" in item or "subject" in item)
        if is_item:
            id = item.get("id") or item.get("taskId", "")
            call.todos.append(Todo(one_line(id, 40), one_line(text, 300), one_line(status.replace("_", " "), 20)))
            call.replaces_todos = bool(record) and first_value(arguments, "merge") != "true"
    if may_be_a_list and not call.todos:
        steps = [field.value for field in arguments if field.key in ("steps", "todos") and "\n" not in field.value]
        call.todos = [Todo("", one_line(step, 300), "pending") for step in steps if len(steps) > 1]
        call.replaces_todos = bool(call.todos)
    if not call.todos:
        # A checklist may also ride along with any other call.
        keys = ("task_progress", "todos", "content") if is_named else ("task_progress",)
        items = _CHECKLIST_ITEM.findall(first_value(arguments, *keys))
        call.todos = [Todo("", one_line(text, 300), _CHECKLIST_STATUS[mark]) for mark, text in items]
        call.replaces_todos = is_named and bool(items or ("todo" in call.tool.lower() and not arguments))


def is_closed(status: str) -> bool:
    return bool(harnesses.TODO_CLOSED.fullmatch(status))
