"""A simple model of a session: a list of messages, each with the state of the conversation after it."""

import re
from dataclasses import replace

from tests.core.speakers import ANTHROPIC, RESPONSES
from tests.model.said import AWAITING_OUTPUT, FINISHED, RUNNING, Said
from tests.model.script import Script

_NOTHING = Said("system", {}, [])


class Conversation:
    def __init__(self, speaker):
        self.speaker = speaker
        self.log = []
        self._script = Script(self)

    @property
    def end(self):
        return self.log[-1] if self.log else _NOTHING

    @property
    def pins(self):
        return {said.pin: said for said in self.log if said.pin and said.kind != "state"}

    @property
    def states(self):
        return [said for said in self.log if said.kind == "state"]

    @property
    def running(self):
        """The calls that keep running, and the requests for approval that have no answer."""
        ended = {id for said in self.log for id in said.ends}
        return [id for said in self.log for id in said.starts if id not in ended]

    @property
    def last_summary(self):
        """The message with the provider's latest summary, which hides all before it."""
        return max((sequence for sequence, said in enumerate(self.log, 1) if said.summary), default=0)

    @property
    def is_models_turn(self):
        return (self.end.speaker in ("user", "results") or self.end.is_approval) and not self.end.waiting

    def kept_start(self, keep_tasks, as_of=None):
        said = as_of or self.end
        return (said.tasks[-(keep_tasks + (said.phase != FINISHED)) :] or (1,))[0]

    def extend(self, moves, task_state):
        """Plays one append, and returns its messages."""
        first = len(self.log)
        for move in moves:
            for said in getattr(self._script, move[0])(*move[1:]):
                self.log.append(self._with_calls_paired(said))
        command = self._text_command(first) if task_state == RUNNING else None
        for index in range(first, len(self.log)):
            speaking = (s for s in self.log[index + 1 :] if s.takes_a_turn)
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
        (said,) = self._script.system(size)
        return replace(said, pin=self.log[0].pin, speaker=self.log[0].speaker)

    def _text_command(self, first):
        """Where the reply ends in an append, during a task, of one reply without calls and then user messages."""
        turns = [index for index in range(first, len(self.log)) if self.log[index].takes_a_turn]
        kinds = "".join(f"{self.log[index].kind} " for index in turns)
        is_running = first and self.log[first - 1].phase != FINISHED
        items = "(reasoning |hosted )*"
        if is_running and re.fullmatch(f"{items}(reasoning|hosted|answer|pause) (user )+", kinds):
            return turns[-kinds.count("user") - 1]
        return None

    def _with_calls_paired(self, said):
        before = self.end
        waiting, search, dropped = before.waiting, before.search, ()
        speaker = "model" if said.is_from_model or said.kind == "reference" else said.kind
        if said.kind in ("pin", "state"):
            speaker = before.speaker
        elif said.kind == "results":
            waiting = tuple(id for id in waiting if id not in said.answers)
            if self.speaker is ANTHROPIC:
                dropped, waiting = waiting, ()
            search = "" if said.late or said.has_user_text else search
        else:
            if not (said.is_approval or (self.speaker is RESPONSES and speaker == before.speaker == "model")):
                dropped, waiting = waiting, ()
            waiting, search = waiting + said.calls, said.search
        return replace(said, waiting=waiting, abandoned=before.abandoned + dropped, search=search, speaker=speaker)

    def _place_in_task(self, index, model_goes_on):
        said, before = self.log[index], self.log[index - 1] if index else _NOTHING
        said.tasks, said.phase = before.tasks, before.phase
        if said.kind == "system" and not said.tasks:
            said.pin = f"system {index}"
        if not said.takes_a_turn:
            return
        if not said.tasks or (said.kind == "user" and before.phase == FINISHED):
            said.tasks += (index + 1,)
        if said.kind == "answer" and not (said.waiting or model_goes_on):
            said.phase = FINISHED
        elif said.kind != "results" or said.has_user_text or before.phase != FINISHED:
            said.phase = RUNNING
