"""What a message says, in no provider's shape."""

from enum import Enum, IntEnum, auto
from typing import Any

from msgspec import Struct

MediaPart = dict[str, Any] | str  # an image, audio or a file: the very object in the message that was read


class Format(IntEnum):
    """Numbered as in the proto."""

    OPENAI_CHAT = 1
    OPENAI_RESPONSES = 2
    ANTHROPIC = 3


class Role(IntEnum):
    SYSTEM = 1
    USER = 2
    ASSISTANT = 3
    TOOL = 4  # carries results; any text beside them is the user's


class Placing(Enum):
    """Where the provider takes a system message."""

    AS_TEXT = auto()  # wherever the format has its system messages; elsewhere the user can say it
    ANYWHERE = auto()
    AFTER_THE_USER = auto()  # between the user's turn and the model's, and only as a system message
    APART = auto()  # not next to another of its kind


class Call(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    kind: str = ""  # tells the dialect what shape of result answers it


class Result(Struct, frozen=True):
    call_id: str
    text: str
    media: list[MediaPart] = []
    is_error: bool = False
    loads_tools: bool = False
    is_indivisible: bool = False  # the provider takes no text in its place


class Reading(Struct, kw_only=True):
    role: Role
    texts: list[str] = []  # what its author wrote, block by block
    name: str = ""  # of its author, where several people or agents speak
    calls: list[Call] = []  # those that the caller must answer
    results: list[Result] = []
    # Calls to an MCP server that the provider makes itself, and their results. Their text is also in `attached`.
    hosted_calls: list[Call] = []
    hosted_results: list[Result] = []
    thinking: str = ""
    attached: str = ""  # text that is not its author's: documents, hosted tools' work, unknown items
    media: list[MediaPart] = []  # outside results
    file_names: list[str] = []  # of those, and of documents, that have one
    hidden_reasoning_chars: int = 0  # of the signatures and ciphertext from which the provider restores its thinking
    has_unseen_reasoning: bool = False  # the provider has it, and nothing here tells its length
    sealed_chars: int = 0  # of other ciphertext, such as search results, which the provider opens for the model
    summary: str = ""  # the provider's own, of all before it; it is also in `attached`
    summary_is_signed: bool = False  # then the provider refuses anything before it
    # Calls and requests that may be answered in a later round: asynchronous ones, and those that a result keeps open.
    leaves_running: list[str] = []
    refers_to: str = ""  # such a request, without which this item is not valid
    is_approval: bool = False  # the caller's answer to such a request, which stands among the items of a reply
    is_reference: bool = False  # stands for an item that the provider has stored, which may be a call
    # Work that the provider itself finishes in a later reply. A round stays whole while any is open.
    opens_spans: list[str] = []
    closes_spans: list[str] = []
    loads_tools: bool = False  # by a search that the provider ran itself
    is_commentary: bool = False  # text that does not answer the user
    is_reasoning: bool = False  # an item that is valid only with the item after it
    is_unknown: bool = False  # says nothing about whose turn it is
    has_bound_thinking: bool = False  # valid only behind the very context it was generated from
    needs_repair: bool = False  # the provider would refuse it as it is
    state_name: str = ""  # set if it carries state that text cannot stand in for
    replaces_state: bool = False  # and supersedes earlier items of that name
    keeps_its_place: bool = False  # the state applies from there on

    @property
    def all_media(self) -> list[MediaPart]:
        return [*(part for result in self.results for part in result.media), *self.media]

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    @property
    def full_text(self) -> str:
        """All that a person might search it for."""
        calls = (f"{call.name} {call.arguments}" for call in self.calls)
        parts = [*self.texts, *calls, *(result.text for result in self.results), self.attached, self.thinking]
        return "\n".join(part for part in parts if part)
