"""Where things stand: the plan and todo items, running jobs, changed files, checks and actions. Each is replaced."""

import re
from collections.abc import Iterator
from itertools import islice
from posixpath import commonpath

from msgspec import Struct, structs

from dreamd_server.core import harnesses
from dreamd_server.core.incoming import Count
from dreamd_server.core.safe_text import one_line
from dreamd_server.memory import weights
from dreamd_server.memory.facts import shell
from dreamd_server.memory.facts.calls import is_closed
from dreamd_server.memory.facts.edits import changes_of
from dreamd_server.memory.facts.fact import Call, Fact, Kind, Origin, Outcome, Speaker, Todo
from dreamd_server.memory.facts.json_fields import first_value, longest_value
from dreamd_server.memory.parts import actions, call_lines, prose
from dreamd_server.memory.parts.passages import Draft, Passage, passage

_MOST_TODOS, _MOST_JOBS, _MOST_FILES, _MOST_CHECKS = 200, 40, 400, 8
_MOST_NAMES_FOR_A_FILE = 8
_COMMAND_CHARS = 1_000
_NUMBER_OF_A_NEW_TODO = re.compile(r"#(\d{1,9})")
_ENDS_A_JOB = re.compile(r"kill|stop|cancel|terminate", re.I)


class Job(Struct, frozen=True, array_like=True):
    sequence: int
    position: int
    kind: Kind
    label: str
    command: str
    origin: Origin


class ChangedFile(Struct, frozen=True, array_like=True):
    sequence: int
    position: int
    names: dict[str, bool]  # whether each was last added or removed
    is_deleted: bool


class Check(Struct, frozen=True, array_like=True):
    line: Passage
    steps: list[str]
    has_failed: bool


class StateNow(Struct, array_like=True):
    unanswered: list[int] = []  # the user's first and latest message since the last answer
    plan: Passage | None = None
    proposed_plan: Passage | None = None  # whose result gave no verdict that dreamd knows
    todos: list[Todo] = []
    todos_sequence: int = 0
    todos_position: int = 0
    jobs: dict[str, Job] = {}  # by handle
    files: dict[str, ChangedFile] = {}
    files_forgotten: int = 0
    checks: list[Check] = []
    done: actions.Actions = {}


class Update:
    """Takes facts into the state. What does not belong there, or no longer does, is left for the notes."""

    def __init__(self, state: StateNow, facts: list[Fact], count: Count) -> None:
        self.left: list[Fact] = []
        self.displaced: list[Passage] = []
        self._state, self._count = state, count
        for fact in facts:
            if fact.kind is Kind.ANSWER:
                state.unanswered = []
            elif fact.kind is Kind.WORDS and not fact.relayed_by:
                state.unanswered = [*state.unanswered[:1], fact.sequence]
            if not (fact.call and self._takes(fact, fact.call)):
                self.left.append(fact)
        self._trim()

    def _takes(self, fact: Fact, call: Call) -> bool:
        if self._reports_on_a_job(fact, call):
            return True
        if fact.kind is Kind.CHECK:  # a new run supersedes one that nobody waited for
            self._state.jobs = {h: job for h, job in self._state.jobs.items() if job.command != call.command}
        if call.outcome is Outcome.RUNNING and fact.kind is not Kind.POLL:
            label, command = call_lines.label_of(call), call.command[:_COMMAND_CHARS]
            self._state.jobs[call.handle] = Job(fact.sequence, fact.position, fact.kind, label, command, call.origin)
            return True
        went_through = call.outcome not in (Outcome.FAILED, Outcome.REFUSED)
        if went_through and (call.todos or call.replaces_todos):
            self._take_todos(fact, call)
        if went_through and fact.kind is Kind.PLAN:
            self._take_plan(fact, call)
        elif fact.kind is Kind.EDIT and call.outcome is Outcome.DONE:
            self._take_edit(fact, call)
        return self._takes_result(fact, call, "") or (went_through and fact.kind in (Kind.PLAN, Kind.TODO))

    def _takes_result(self, fact: Fact, call: Call, label: str) -> bool:
        state = self._state
        if fact.kind is Kind.CHECK and call.outcome is not Outcome.REFUSED and call.result_sequence:
            steps, has_failed = shell.steps_of(call.command), call.outcome is Outcome.FAILED
            repeated = [check for check in state.checks if set(check.steps) <= set(steps)]
            state.checks = [check for check in state.checks if check not in repeated]
            self._displace(repeated)
            state.checks.append(
                Check(call_lines.line(fact, call, weights.CHECK, self._count, label), steps, has_failed)
            )
            return True
        is_in_doubt = fact.kind is Kind.EDIT and call.outcome is Outcome.UNKNOWN
        if is_in_doubt or (fact.kind is Kind.ACTION and call.outcome in (Outcome.DONE, Outcome.UNKNOWN)):
            weight = weights.SHELL_ACTION if call.command else weights.ACTION
            actions.add(state.done, fact, call, call_lines.line(fact, call, weight, self._count, label))
            return True
        return False

    def _reports_on_a_job(self, fact: Fact, call: Call) -> bool:
        """The result of a job that has ended counts as that of the call which started it."""
        jobs = self._state.jobs
        named = [field.value for field in call.arguments[:20]] + call.command.split(maxsplit=20)
        handle = next((name for name in (call.handle, *named) if name in jobs), None) if jobs else None
        if handle is None or (call.outcome is Outcome.REFUSED and not call.ends_its_job) or not call.result_sequence:
            return False
        if call.outcome is not Outcome.FAILED and _ENDS_A_JOB.search(f"{call.tool} {call.command[:20]}"):
            del jobs[handle]
            return False
        if fact.kind not in (Kind.POLL, Kind.LOOKUP):
            return False
        # A poll that fails by itself, as on a rate limit, says nothing of the job.
        is_the_jobs = fact.kind is Kind.POLL and (call.exit_code is not None or fact.speaker is Speaker.HARNESS)
        outcome: Outcome = call.outcome if is_the_jobs else call.reported
        has_ended = outcome in (Outcome.DONE, Outcome.FAILED) and call.outcome is not Outcome.RUNNING
        if not (has_ended or call.ends_its_job):
            return fact.kind is Kind.POLL
        job = jobs.pop(handle)
        ended = structs.replace(call, command=job.command, origin=job.origin, outcome=outcome)
        result = structs.replace(fact, kind=job.kind, call=ended)
        label = f"{job.label} (from #{job.sequence}; it has ended)"
        if not self._takes_result(result, ended, label):
            self.displaced.append(call_lines.line(result, ended, weights.FAILED_CALL, self._count, label))
        return True

    def _take_todos(self, fact: Fact, call: Call) -> None:
        state = self._state
        state.todos_sequence, state.todos_position = fact.sequence, fact.position
        if call.replaces_todos or fact.kind is not Kind.TODO:
            state.todos = call.todos[:_MOST_TODOS]
            return
        numbered = _NUMBER_OF_A_NEW_TODO.search(call.output[:100])
        given_id = numbered[1] if numbered else first_value(call.values, "id")[:40]
        todos = {todo.id or todo.text: todo for todo in state.todos}
        for change in call.todos:
            id = change.id or given_id
            old = todos.get(id) or Todo(id, "", "pending")
            if text := change.text or old.text:
                todos[id or text] = Todo(id, text, change.status or old.status)
        state.todos = list(todos.values())[-_MOST_TODOS:]

    def _take_plan(self, fact: Fact, call: Call) -> None:
        approved = harnesses.APPROVED_PLAN.search(call.output)  # the user may have edited it
        text = call.output[approved.end() :] if approved else longest_value(call.arguments)
        is_accepted = call.outcome is Outcome.DONE
        verdict = (
            "which the user accepted" if is_accepted else f'proposed, with the result "{one_line(call.output, 160)}"'
        )
        drafts = list(prose.weighed(text, is_answer=True, factor=weights.PLAN / weights.LINE_LEAD))
        head = f"#{fact.sequence} The plan, {verdict}: "
        plan = passage(fact.sequence, fact.position, head, drafts or [("see there", 1, -1)], self._count)
        if earlier := self._state.proposed_plan:  # it may have been no plan of work at all, but an action
            self.displaced.append(structs.replace(earlier, pieces=earlier.pieces[:1]))
        self._state.plan, self._state.proposed_plan = (plan, None) if is_accepted else (self._state.plan, plan)

    def _take_edit(self, fact: Fact, call: Call) -> None:
        files = self._state.files
        for change in changes_of(call):
            earlier = files.pop(change.path, None)
            names = dict(earlier.names) if earlier else {}
            names |= dict.fromkeys(change.removed_names[:_MOST_NAMES_FOR_A_FILE], False)
            names |= dict.fromkeys(change.added_names[:_MOST_NAMES_FOR_A_FILE], True)
            newest = dict(list(names.items())[-_MOST_NAMES_FOR_A_FILE:])
            files[change.path] = ChangedFile(fact.sequence, fact.position, newest, change.deletes_file)

    def _displace(self, checks: list[Check]) -> None:
        factor = weights.EARLIER_FAILED_CHECK / weights.CHECK
        self.displaced += [check.line.scaled(factor) for check in checks if check.has_failed]

    def _trim(self) -> None:
        state = self._state
        self._displace(state.checks[:-_MOST_CHECKS])
        del state.checks[:-_MOST_CHECKS]
        state.jobs = dict(list(state.jobs.items())[-_MOST_JOBS:])
        state.files_forgotten += (excess := max(len(state.files) - _MOST_FILES, 0))
        state.files = dict(islice(state.files.items(), excess, None))
        self.displaced += actions.trim(state.done)


def passages(state: StateNow, last_sequence: int, now: int, count: Count) -> Iterator[Passage]:
    def line(sequence: int, position: int, text: str, weight: float) -> Passage:
        return passage(sequence, position, "", [(text, weight, -1)], count)

    if state.unanswered:
        asked = " to ".join(f"#{sequence}" for sequence in state.unanswered)
        text = f"Still under way as of #{last_sequence}: what the user asked at {asked}."
        yield line(last_sequence, now, text, weights.UNDER_WAY)
    yield from filter(None, (state.plan, state.proposed_plan))
    if state.todos:
        head = f"#{state.todos_sequence} Todo list: "
        yield passage(state.todos_sequence, state.todos_position, head, map(_todo, state.todos), count)
    for handle, job in state.jobs.items():
        text = f"#{job.sequence} still running when last seen, with the handle {handle}: {job.label}"
        yield line(job.sequence, job.position, text, weights.CHECK if job.kind is Kind.CHECK else weights.RUNNING_JOB)
    yield from _changed_files(state, count)
    last_edit = max((file.sequence for file in state.files.values()), default=0)
    for check in state.checks:
        is_stale = check.line.sequence < last_edit
        head = f"#{check.line.sequence} (last run{', before later edits' if is_stale else ''}) "
        factor = weights.OUTDATED_CHECK if is_stale and check is not state.checks[-1] else 1
        yield structs.replace(check.line.scaled(factor), head=head, head_tokens=count(head))
    yield from sorted(actions.passages(state.done, count), key=lambda action: action.sequence)


def _todo(todo: Todo) -> Draft:
    weight = weights.CLOSED_TODO if is_closed(todo.status) else weights.OPEN_TODO
    return f"[{todo.status}] {todo.text}{f' (id {todo.id})' if todo.id else ''}; ", weight, -1


def _changed_files(state: StateNow, count: Count) -> Iterator[Passage]:
    """A line for each folder."""
    folders: dict[str, dict[str, ChangedFile]] = {}
    for path, file in state.files.items():
        folder, slash, name = path.rpartition("/")
        folders.setdefault(folder + slash, {})[name] = file
    root = commonpath(folders) if len(folders) > 2 and all(folder.startswith("/") for folder in folders) else ""
    for place, (folder, files) in enumerate(sorted(folders.items())):
        newest = list(files.values())[-1]
        # The first line spells the shared folder out, and the others end with its last name.
        shown = folder.replace(root.rpartition("/")[0], "…", 1) if place and root.count("/") > 2 else folder
        drafts = [(f"{name} ({_what_changed(file)}); ", weights.CHANGED_FILE, -1) for name, file in files.items()]
        yield passage(
            newest.sequence, newest.position, f"Changed in {shown}: " if shown else "Changed: ", drafts, count
        )
    if state.files_forgotten:
        oldest = next(iter(state.files.values()))
        text = f"{state.files_forgotten} more files were changed before #{oldest.sequence}."
        yield passage(oldest.sequence, oldest.position, "", [(text, weights.GAP, -1)], count)


def _what_changed(file: ChangedFile) -> str:
    if file.is_deleted:
        return f"deleted at #{file.sequence}"
    added, removed = ([name for name, is_added in file.names.items() if is_added is wanted] for wanted in (True, False))
    lists = (f"{verb} {' '.join(names)}" for verb, names in (("added", added), ("removed", removed)) if names)
    return ", ".join([f"#{file.sequence}", *lists])
