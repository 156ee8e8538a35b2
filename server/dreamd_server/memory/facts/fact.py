"""What a segment is read into. Every text here has its secrets masked."""

from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from dreamd_server.core.harnesses import Tool


class Speaker(IntEnum):
    USER = 1
    HARNESS = 2
    ASSISTANT = 3
    TOOL = 4


class Kind(IntEnum):
    WORDS = 1  # the user's
    ATTACHMENT = 2  # a document or media that came with a message, or a hosted tool's work
    INSTRUCTION = 3
    NOTICE = 4  # routine text of the harness's
    ANSWER = 5
    REMARK = 6  # on the way to an answer
    # Calls:
    LOOKUP = 7
    COMMAND = 8  # a shell command with no known effect
    CHECK = 9  # a test, a build or a linter
    EDIT = 10
    ACTION = 11  # may have changed something outside the conversation
    PLAN = 12
    TODO = 13
    DELEGATION = 14
    POLL = 15
    BOOKKEEPING = 16


class Outcome(IntEnum):
    UNKNOWN = 0
    DONE = 1
    FAILED = 2
    REFUSED = 3
    RUNNING = 4


class Origin(IntEnum):
    """Who wrote what a call returns. A page's or a file's author is a stranger, and is never quoted."""

    PROGRAM = 0
    CODE = 1  # a source file
    FILE = 2
    PAGE = 3


class Field(NamedTuple):
    """One scalar of a JSON value. An item of a list has the list's key."""

    parent: str
    key: str
    value: str
    record: int = 0  # numbers the objects; 0 is the whole value, if that is one


class Todo(Struct, frozen=True, array_like=True):
    id: str
    text: str  # empty in an update that changes only the status
    status: str


class Call(Struct):
    tool: str  # empty for an output whose call is unknown
    arguments: list[Field] = []
    convention: Tool | None = None  # if the tool is one of a harness's own
    command: str = ""  # if it runs one in a shell
    files: list[str] = []
    origin: Origin = Origin.PROGRAM
    todos: list[Todo] = []
    replaces_todos: bool = False
    result_sequence: int = 0  # 0 if no result came
    output: str = ""
    values: list[Field] = []  # the output's, if it is JSON
    outcome: Outcome = Outcome.UNKNOWN
    exit_code: int | None = None
    handle: str = ""  # of the job that it left running, or that it reports on
    ends_its_job: bool = False  # by the provider's own status, whatever the output says
    is_refused_by_a_person: bool = False
    reported: Outcome = Outcome.UNKNOWN  # the status that the result gives for whatever it describes


class Fact(Struct):
    kind: Kind
    speaker: Speaker
    sequence: int
    position: int  # the tokens of history up to its message's end
    text: str = ""
    name: str = ""  # the speaker's, or an instruction's source
    relayed_by: str = ""  # the tool whose result held it
    occasion: str = ""  # of the user's words, such as "refusing"
    date: str = ""
    media: int = 0
    media_tokens: int = 0
    file_names: str = ""
    call: Call | None = None
