"""The same conversation in each provider's shapes. Each method gives a list of messages."""

import json

from dreamd_server.formats import Format
from tests import chat


class Speaker:
    def system(self, text):
        return [chat.system(text)]

    def user(self, text):
        return [chat.user(text)]

    def round(self, output, id="c"):
        return [*self.calls(id), *self.results({id: output})]

    def task(self, label, *outputs):
        rounds = [message for output in outputs for message in self.round(output)]
        return [*self.user(f"Please check {label}."), *rounds, *self.answer(f"I checked {label}.")]


class Chat(Speaker):
    format = Format.OPENAI_CHAT

    def answer(self, text, thinking=""):
        return [chat.answer(text) | self._thinking(thinking)]

    def calls(self, *ids, text="", thinking=""):
        return [chat.calls(*ids, arguments=json.dumps({"about": text})) | self._thinking(thinking)]

    def results(self, outputs):
        return [chat.result(id, output) for id, output in outputs.items()]

    def _thinking(self, thinking):
        return {"reasoning_content": thinking} if thinking else {}


class Responses(Speaker):
    format = Format.OPENAI_RESPONSES

    def answer(self, text, thinking=""):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
        return [*self.reasoning(thinking), message]

    def calls(self, *ids, text="", thinking=""):
        call = {"type": "function_call", "name": "lookup", "arguments": json.dumps({"about": text})}
        return [*self.reasoning(thinking), *(call | {"call_id": id} for id in ids)]

    def results(self, outputs):
        return [{"type": "function_call_output", "call_id": id, "output": output} for id, output in outputs.items()]

    def tool_search(self, id):
        return [{"type": "tool_search_call", "call_id": id, "execution": "client", "arguments": {}}]

    def found_tool(self, id, name, description=""):
        tool = {"type": "function", "name": name, "description": description, "parameters": {}, "strict": False}
        return [{"type": "tool_search_output", "call_id": id, "execution": "client", "tools": [tool]}]

    def reasoning(self, thinking):
        summary = [{"type": "summary_text", "text": thinking}]
        return [{"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "e30="}] * bool(thinking)


class Anthropic(Speaker):
    format = Format.ANTHROPIC

    def answer(self, text, thinking=""):
        return self.reply([{"type": "text", "text": text}], thinking)

    def calls(self, *ids, text="", thinking=""):
        call = {"type": "tool_use", "name": "lookup", "input": {"about": text}}
        return self.reply([call | {"id": id} for id in ids], thinking)

    def results(self, outputs, text=""):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": output} for id, output in outputs.items()]
        return [{"role": "user", "content": blocks + [{"type": "text", "text": text}] * bool(text)}]

    def tool_search(self, id):
        return self.calls(id)

    def found_tool(self, id, name, description=""):
        described = [{"type": "text", "text": description}] * bool(description)
        return self.results({id: [{"type": "tool_reference", "tool_name": name}, *described]})

    def reply(self, blocks, thinking=""):
        thought = [{"type": "thinking", "thinking": thinking, "signature": "c2ln"}] * bool(thinking)
        return [{"role": "assistant", "content": thought + blocks}]

    def server_call(self, id, query):
        return {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": query}}

    def server_result(self, id):
        return {"type": "web_search_tool_result", "tool_use_id": id, "content": []}


CHAT, RESPONSES, ANTHROPIC = SPEAKERS = Chat(), Responses(), Anthropic()
