"""A simple model of a session: a list of messages, each with the state of the conversation after it."""

import json
import re
from dataclasses import dataclass, field, replace
from itertools import count

from tests.chat import bulk
from tests.core.speakers import ANTHROPIC, CHAT, RESPONSES
from tests.model import oracle

FINISHED, RUNNING, AWAITING_OUTPUT = "finished", "running", "awaiting output"
_MOST_ADDED_TOKENS = 45  # to a message or a call: its frame, and a filler or the quotes around a late result
_OPAQUE_REASONING_TOKENS = 200
_KEYS = count()


@dataclass
class Said:
    kind: str  # user, system, pin, answer, calls, pause, reasoning or results
    message: dict
    marks: list  # texts that no other message has
    pin: str = ""
    calls: tuple = ()
    answers: tuple = ()
    late: tuple = ()
    has_user_text: bool = False
    thought: str = ""
    loads: str = ""  # the name of a tool
    points_at: str = ""  # the mark of an earlier output
    repeated_tokens: int = 0  # what it takes to serve that again
    key: str = field(default_factory=lambda: str(next(_KEYS)))
    # After it:
    waiting: tuple = ()
    abandoned: tuple = ()
    search: str = ""  # a server tool's call that awaits its result
    speaker: str = ""
    phase: str = FINISHED
    tasks: tuple = ()
    json: str = field(init=False)

    def __post_init__(self):
        self.json = json.dumps(self.message)

    @property
    def is_from_model(self):
        return self.kind in ("answer", "calls", "pause", "reasoning")

    @property
    def most_tokens(self):
        added = _MOST_ADDED_TOKENS * max(len(self.calls + self.answers + self.late), 1)
        return (
            oracle.tokens(self.json)
            + added
            + self.repeated_tokens
            + _OPAQUE_REASONING_TOKENS * (self.kind == "reasoning")
        )


_NOTHING = Said("system", {}, [])


class Conversation:
    def __init__(self, speaker):
        self.speaker = speaker
        self.log = []
        self._numbers = count(1)

    @property
    def end(self):
        return self.log[-1] if self.log else _NOTHING

    @property
    def pins(self):
        return {said.pin: said for said in self.log if said.pin}

    def kept_start(self, keep_tasks, as_of=None):
        said = as_of or self.end
        return (said.tasks[-(keep_tasks + (said.phase != FINISHED)) :] or (1,))[0]

    def extend(self, moves, task_state):
        """Plays one append, and returns its messages."""
        first = len(self.log)
        for move in moves:
            for said in getattr(self, f"_{move[0]}")(*move[1:]):
                self.log.append(self._with_calls_paired(said))
        command = self._text_command(first) if task_state == RUNNING else None
        for index in range(first, len(self.log)):
            speaking = (s for s in self.log[index + 1 :] if s.kind not in ("system", "pin"))
            goes_on = next((s.is_from_model for s in speaking), task_state == RUNNING)
            self._place_in_task(index, goes_on or index == command)
            if index == command and not (self.log[index].waiting or self.log[index].search):
                self.log[index].phase = AWAITING_OUTPUT
        if task_state and self.end.tasks:
            awaits = self.end.speaker == "model" and not (self.end.waiting or self.end.search)
            self.end.phase = AWAITING_OUTPUT if task_state == RUNNING and awaits else task_state
        return self.log[first:]

    def another_prompt(self, size):
        """To stand in place of the first message."""
        (said,) = self._system(size)
        return replace(said, pin=self.log[0].pin, speaker=self.log[0].speaker)

    def _text_command(self, first):
        """Where the reply ends in an append, during a task, of one reply without calls and then user messages."""
        turns = [index for index in range(first, len(self.log)) if self.log[index].kind not in ("system", "pin")]
        kinds = "".join(f"{self.log[index].kind} " for index in turns)
        is_running = first and self.log[first - 1].phase != FINISHED
        if is_running and re.fullmatch("(reasoning )*(reasoning|answer|pause) (user )+", kinds):
            return turns[-kinds.count("user") - 1]
        return None

    def _with_calls_paired(self, said):
        before = self.end
        waiting, search, speaker = before.waiting, before.search, "model" if said.is_from_model else said.kind
        dropped = ()
        if said.kind == "pin":
            speaker = before.speaker
        elif said.kind == "results":
            waiting = tuple(id for id in waiting if id not in said.answers)
            if self.speaker is ANTHROPIC:
                dropped, waiting = waiting, ()
            search = "" if said.late or said.has_user_text else search
        else:
            if not (self.speaker is RESPONSES and speaker == before.speaker == "model"):
                dropped, waiting = waiting, ()
            waiting, search = waiting + said.calls, said.search
        return replace(said, waiting=waiting, abandoned=before.abandoned + dropped, search=search, speaker=speaker)

    def _place_in_task(self, index, model_goes_on):
        said, before = self.log[index], self.log[index - 1] if index else _NOTHING
        said.tasks, said.phase = before.tasks, before.phase
        if said.kind == "system" and not said.tasks:
            said.pin = f"opening {index}"
        if said.kind in ("system", "pin"):
            return
        if not said.tasks or (said.kind == "user" and before.phase == FINISHED):
            said.tasks += (index + 1,)
        if said.kind == "answer" and not (said.waiting or model_goes_on):
            said.phase = FINISHED
        elif said.kind != "results" or said.has_user_text or before.phase != FINISHED:
            said.phase = RUNNING

    def _mark(self):
        return f"mark{next(self._numbers)}x"

    def _text(self, kind, write, size, **fields):
        mark = self._mark()
        return [Said(kind, write(mark + bulk(size))[0], [mark], **fields)]

    def _user(self, size):
        return self._text("user", self.speaker.user, size)

    def _again(self, said):
        return [Said(said.kind, said.message, said.marks, key=said.key)]

    def _blank(self):
        return [Said("user", {"role": "user", "content": " " if self.speaker is ANTHROPIC else []}, [])]

    def _system(self, size):
        return self._text("system", self.speaker.system, size)

    def _pin(self, name, role, size):
        return self._text("pin", getattr(self.speaker, role), size, pin=name)

    def _reply(self, kind, write, thinks, ids=(), search=""):
        mark, thought = self._mark(), self._mark() if thinks else ""
        messages = write(mark, thought)
        if self.end.search and not self.end.waiting:
            messages[0]["content"].insert(thinks, ANTHROPIC.server_result(self.end.search))
        if search:
            messages[0]["content"].append(ANTHROPIC.server_call(search, "weather"))
        if self.speaker is not RESPONSES:
            return [Said(kind, messages[0], [mark], calls=ids, thought=thought, search=search)]
        reasoning = [Said("reasoning", messages.pop(0), [thought])] if thinks else []
        return reasoning + [Said(kind, m, [mark], calls=(m["call_id"],) if ids else ()) for m in messages]

    def _answer(self, size, thinks):
        return self._reply("answer", lambda mark, thought: self.speaker.answer(mark + bulk(size), thought), thinks)

    def _calls(self, number, reuses_ids, thinks, searches=False):
        names = (f"call_{n}" if reuses_ids else f"call_{next(self._numbers)}_" for n in range(number))
        ids = tuple(id for id in names if id not in self.end.waiting)
        search = f"srv_{next(self._numbers)}" if searches and self.speaker is ANTHROPIC else ""

        def write(mark, thought):
            return self.speaker.calls(*ids, text=mark, thinking=thought)

        return self._reply("calls", write, thinks, ids, search) if ids else []

    def _tool_search(self):
        """The call; `_found_tool` answers it."""
        if self.speaker is CHAT or self.end.waiting or self.end.search:
            return []
        id = f"search_{next(self._numbers)}"
        return [Said("calls", self.speaker.tool_search(id)[0], [], calls=(id,))]

    def _found_tool(self):
        if not (self.end.waiting and self.end.waiting[-1].startswith("search_")):
            return []
        id, name = self.end.waiting[-1], f"tool{next(self._numbers)}x"
        return [Said("results", self.speaker.found_tool(id, name)[0], [], answers=(id,), loads=name)]

    def _read(self):
        """A call that is the same each time; `_file` answers it."""
        if self.end.waiting or self.end.search:
            return []
        return [Said("calls", self.speaker.calls("read", text="the file")[0], [], calls=("read",))]

    def _file(self, size, is_unchanged):
        if self.end.waiting != ("read",):
            return []
        reads = [said for said in self.log if said.answers == ("read",) and not said.points_at]
        if not (is_unchanged and reads):
            mark = self._mark()
            return [Said("results", self.speaker.results({"read": mark + bulk(size)})[0], [mark], answers=("read",))]
        pointer = self.speaker.results({"read": "File unchanged since last read."})[0]
        said = Said("results", pointer, [], answers=("read",), points_at=reads[-1].marks[0])
        return [replace(said, repeated_tokens=reads[-1].most_tokens)]

    def _broken_off(self):
        """A reply that stops before it says anything."""
        if self.speaker is RESPONSES:
            mark = self._mark()
            return [Said("reasoning", RESPONSES.reasoning(mark)[0], [mark])]
        if self.speaker is ANTHROPIC:
            return self._reply("pause", ANTHROPIC.answer, False, search=f"srv_{next(self._numbers)}")
        return []

    def _results(self, most, size, with_late, with_text):
        answers = self.end.waiting[::-1][:most]
        late = tuple(id for id in self.end.abandoned[-1:] if with_late and id not in self.end.waiting)
        marks = {id: self._mark() for id in late + answers}
        outputs = {id: mark + bulk(size) for id, mark in marks.items()}
        if self.speaker is not ANTHROPIC:
            return [
                Said("results", message, [marks[id]], **{"late" if id in late else "answers": (id,)})
                for id, message in zip(outputs, self.speaker.results(outputs), strict=True)
            ]
        text = self._mark() if with_text else ""
        said = Said("results", ANTHROPIC.results(outputs, text)[0], [*marks.values()], answers=answers, late=late)
        return [replace(said, has_user_text=with_text)] if outputs else []
