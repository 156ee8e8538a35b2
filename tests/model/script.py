"""Turns each move into messages, in the shapes of one provider. A move that cannot come next gives none."""

from dataclasses import replace
from itertools import count

from tests import media
from tests.chat import answer, bulk, system, user
from tests.core import provider_shapes as shapes
from tests.core.speakers import ANTHROPIC, CHAT, RESPONSES
from tests.model import oracle
from tests.model.said import Said

_GATEWAYS = {  # Claude's thinking, as they put it into a Chat message
    "thinking_blocks": lambda thought: {"type": "thinking", "thinking": thought, "signature": "c2ln"},
    "reasoning_details": lambda thought: {"type": "reasoning.text", "text": thought, "format": "anthropic-claude-v1"},
}
_QUOTED_TOKENS = 25  # the words around a running call's result, beyond those around a late one


class Script:
    def __init__(self, conversation):
        self._conversation, self._speaker, self._numbers = conversation, conversation.speaker, count(1)

    @property
    def _end(self):
        return self._conversation.end

    def user(self, size, lifetimes=(), images=()):
        return self._text("user", user, size, lifetimes, images)

    def system(self, size, lifetimes=()):
        return self._text("system", system, size, lifetimes)

    def pin(self, name, role, size, lifetimes=(), images=()):
        if role == "system":
            return self._text("pin", system, size, lifetimes, pin=name)
        return self._text("pin", user, size, lifetimes, images, pin=name)

    def again(self, said):
        return [Said(said.kind, said.message, said.marks, key=said.key)]

    def blank(self):
        return [Said("user", user(" " if self._speaker is ANTHROPIC else []), [])]

    def answer(self, size, thinks):
        return self._reply("answer", lambda mark, thought: self._speaker.answer(mark + bulk(size), thought), thinks)

    def calls(self, number, reuses_ids, thinks, searches=False, first=""):
        """The first may be a "job", which keeps running, or a browser's call that lists each "tab"."""
        names = [f"call_{n}" if reuses_ids else f"call_{next(self._numbers)}_" for n in range(number)]
        if (first and self._speaker is ANTHROPIC) or (first == "job" and self._speaker is RESPONSES):
            names[0] = f"{first}_{next(self._numbers)}_"
        ids = tuple(id for id in names if id not in self._end.waiting)
        search = f"srv_{next(self._numbers)}" if searches and self._speaker is ANTHROPIC else ""

        def write(mark, thought):
            messages = self._speaker.calls(*ids, text=mark, thinking=thought)
            if ids[0].startswith("tab_"):
                messages[0]["content"][-len(ids)] |= {"name": "list_tabs", "toolset_name": "browser"}
            if ids[0].startswith("job_") and self._speaker is RESPONSES:
                messages[-len(ids)]["async"] = True
            return messages

        said = self._reply("calls", write, thinks, ids, search) if ids else []
        return [replace(each, calls=(), starts=each.calls) if "async" in each.message else each for each in said]

    def results(self, most, size, with_late, with_text, lifetimes=(), images=()):
        waiting = self._end.waiting
        answers = waiting[::-1][:most]
        late = tuple(id for id in self._end.abandoned[-1:] if with_late and id not in waiting)
        return self._results(answers, late, size, with_text, lifetimes, images)

    def job_result(self, size, is_last, with_others, images=()):
        """For the latest job, which may have ended already."""
        jobs = [id for said in self._conversation.log for id in said.starts if id.startswith("job_")]
        if not jobs:
            return []
        answers = self._end.waiting * with_others
        return self._results(answers, (jobs[-1],), size, images=images, ends=is_last or self._speaker is RESPONSES)

    def tool_search(self):
        """The call; `found_tool` answers it."""
        if self._speaker is CHAT or self._end.waiting or self._end.search:
            return []
        id = f"search_{next(self._numbers)}"
        return [Said("calls", self._speaker.tool_search(id)[0], [], calls=(id,))]

    def found_tool(self):
        if not (self._end.waiting and self._end.waiting[-1].startswith("search_")):
            return []
        id, name = self._end.waiting[-1], f"tool{next(self._numbers)}x"
        return [Said("results", self._speaker.found_tool(id, name)[0], [], answers=(id,), loads=name)]

    def read(self):
        """A call that is the same each time; `file` answers it."""
        if self._end.waiting or self._end.search:
            return []
        return [Said("calls", self._speaker.calls("read", text="the file")[0], [], calls=("read",))]

    def file(self, size, is_unchanged):
        if self._end.waiting != ("read",):
            return []
        reads = [said for said in self._conversation.log if said.answers == ("read",) and not said.points_at]
        if not (is_unchanged and reads):
            return self._results(("read",), (), size)
        pointer = self._speaker.results({"read": "File unchanged since last read."})[0]
        said = Said("results", pointer, [], answers=("read",), points_at=reads[-1].marks[-1])
        return [replace(said, extra_tokens=reads[-1].most_tokens)]

    def broken_off(self):
        """A reply that stops before it says anything."""
        if self._speaker is RESPONSES:
            mark = self._mark()
            return [Said("reasoning", RESPONSES.reasoning(mark)[0], [mark])]
        if self._speaker is ANTHROPIC:
            return self._reply("pause", ANTHROPIC.answer, False, search=f"srv_{next(self._numbers)}")
        return [Said("pause", answer("") | {"reasoning_content": f"Hm, {next(self._numbers)}."}, [])]

    def state(self, choice):
        """A change to the provider's settings or tools. Of those with one `pin`, only the latest has any effect."""
        name, level = f"tool{next(self._numbers)}x", ("low", "high")[choice % 2]
        if self._speaker is RESPONSES:
            (tool,) = RESPONSES.found_tool("", name)[0]["tools"]
            added = {"type": "additional_tools", "role": "developer", "tools": [tool]}
            states = [*[("effort", shapes.effort(level))] * 4, ("format", shapes.FORMAT), (name, added)]
        elif self._speaker is ANTHROPIC:
            tool = {"type": "tool_definition", "definition": {"name": name, "input_schema": {"type": "object"}}}
            defined = system([{"type": "tool_addition", "tool": tool}])
            changes = [("a", shapes.change(kind, "a")) for kind in ("removal", "addition")]
            states = [*[("effort", shapes.directive(level))] * 2, *changes, ("b", shapes.change("removal", "b"))]
            states.append((name, defined))
        else:
            return []
        subject, message = states[choice]
        return [Said("state", message, [], pin=f"state {subject}", extra_tokens=30)]

    def summary(self, is_signed, has_answer):
        """The provider has compacted the conversation by itself."""
        if self._speaker is not ANTHROPIC or self._end.search:
            return []
        summary, marks = self._mark(), [self._mark()] * has_answer
        changes = [b for said in self._conversation.log for b in oracle.blocks(said.message) if said.kind == "state"]
        block = {"type": "compaction", "content": summary, "tool_changes": changes}
        blocks = [block | {"signature": "c2ln"} if is_signed else block, *({"type": "text", "text": m} for m in marks)]
        kind = "answer" if has_answer else "pause"
        return [Said(kind, answer(blocks), marks, summary=summary, extra_tokens=30 * len(changes))]

    def ask_approval(self):
        if self._speaker is not RESPONSES:
            return []
        id, mark = f"ask_{next(self._numbers)}_", self._mark()
        request = {"type": "mcp_approval_request", "id": id, "name": "pay", "arguments": mark, "server_label": "bank"}
        return [Said("hosted", request, [mark], starts=(id,))]

    def approve(self, is_called):
        if not (asked := [id for id in self._conversation.running if id.startswith("ask_")]):
            return []
        about, mark = {"approval_request_id": asked[-1]}, self._mark()
        response = {"type": "mcp_approval_response", "approve": is_called} | about
        call = {"type": "mcp_call", "id": "m", "name": "pay", "arguments": "{}", "server_label": "bank", "output": mark}
        return [Said("hosted", response, [], ends=(asked[-1],)), *[Said("hosted", call | about, [mark])] * is_called]

    def referenced_round(self, number, size):
        """The provider has stored the calls, so only their ids stand for them."""
        if self._speaker is not RESPONSES or not self._conversation.is_models_turn:
            return []
        ids = tuple(f"stored_{next(self._numbers)}_" for _ in range(number))
        references = [Said("reference", {"type": "item_reference", "id": f"fc_{id}"}, []) for id in ids]
        return references + self._results(ids, (), size)

    def _mark(self):
        return f"mark{next(self._numbers)}x"

    def _content(self, text, lifetimes, images):
        """A part for each cache marker's lifetime, and an image of each size."""
        format, lifetimes = self._speaker.format, () if self._speaker is RESPONSES else lifetimes
        if not (lifetimes or images):
            return text
        markers = [{"cache_control": {"type": "ephemeral"} | ({"ttl": ttl} if ttl else {})} for ttl in lifetimes]
        parts = [media.text(format, "And." if at else text) | marker for at, marker in enumerate(markers or [{}])]
        return parts + [media.image(format, media.png(size=size, seed=next(self._numbers))) for size in images]

    def _text(self, kind, write, size, lifetimes, images=(), **fields):
        mark = self._mark()
        text = mark + bulk(size)
        return [Said(kind, write(self._content(text, lifetimes, images)), [mark], text=text, **fields)]

    def _reply(self, kind, write, thinks, ids=(), search=""):
        """`thinks` may name the field in which a gateway puts Claude's thinking."""
        mark, thought = self._mark(), self._mark() if thinks else ""
        is_through_a_gateway = self._speaker is CHAT and thinks in _GATEWAYS
        messages = write(mark, "" if is_through_a_gateway else thought)
        if is_through_a_gateway:
            messages[0][thinks] = [_GATEWAYS[thinks](thought)]
        if self._end.search and not self._end.waiting:
            messages[0]["content"].insert(bool(thinks), ANTHROPIC.server_result(self._end.search))
        if search:
            messages[0]["content"].append(ANTHROPIC.server_call(search, "weather"))
        if self._speaker is not RESPONSES:
            is_bound = is_through_a_gateway or self._speaker is ANTHROPIC
            return [Said(kind, messages[0], [mark], calls=ids, thought=thought, is_bound=is_bound, search=search)]
        reasoning = [Said("reasoning", messages.pop(0), [thought])] if thinks else []
        return reasoning + [Said(kind, m, [mark], calls=(m["call_id"],) if ids else ()) for m in messages]

    def _results(self, answers, late, size, with_text=False, lifetimes=(), images=(), ends=False):
        """The first gets the markers and the images. `ends` says whether a job among the late ones ends."""
        marks = {id: self._mark() for id in late + answers}
        outputs = {id: mark + bulk(size) for id, mark in marks.items()}
        for id in [id for id in outputs if not id.startswith(("tab_", "search_"))][:1]:
            outputs[id] = self._content(outputs[id], lifetimes, () if self._speaker is CHAT else images)
        if self._speaker is not ANTHROPIC:
            return [
                Said("results", message, [marks[id]], late=(id,), ends=late * ends, extra_tokens=_QUOTED_TOKENS)
                if id in late
                else Said("results", message, [marks[id]], answers=(id,))
                for id, message in zip(outputs, self._speaker.results(outputs), strict=True)
            ]
        text = self._mark() if with_text else ""
        (message,) = ANTHROPIC.results(outputs, text)
        for block, id in zip(message["content"], outputs, strict=False):
            if id.startswith("tab_"):
                tab = {"tab_id": "1", "title": marks[id] + bulk(min(size, 60)), "url": "about:blank", "active": True}
                block |= {"toolset_name": "browser", "content": [{"type": "browser_state", "tabs": [tab]}]}
            elif id.startswith("job_"):
                block["status"] = "completed" if ends and id in late else "running"
        starts = tuple(id for id in answers if id.startswith("job_"))
        said = Said("results", message, [*marks.values()], answers=answers, late=late, starts=starts, ends=late * ends)
        return [replace(said, has_user_text=with_text, extra_tokens=_QUOTED_TOKENS * len(late))] if outputs else []
