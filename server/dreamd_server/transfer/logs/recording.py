"""A recorded conversation, whatever wrote it: a tree of messages, in which each reply names its model call."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.formats import Format, Json, Role
from dreamd_server.formats.usage import ReportedUsage

START = -1  # the parent of a first message
_LONGEST_REPLY_SECONDS = 600


class RecordedCall(Struct):
    key: str  # the same in each copy that resuming or forking has made of it
    model: str = ""
    usage: ReportedUsage | None = None
    at: float = 0


class Said(Struct):
    message: Json
    where: str  # for errors, such as "line 7"
    at: float = 0
    parent: int = START
    starts_over: bool = False  # the model got nothing before it: the tool had compacted or cleared its list
    is_copy: bool = False  # of an earlier message, which the tool kept when it started over
    is_sent: bool = True  # if not, the tool left it out of later requests
    call: RecordedCall | None = None  # on the first message of a reply
    role: Role = Role.USER
    pin: str = ""


class Place(Struct, frozen=True):
    """Where a next message would go."""

    parent: int = START
    starts_over: bool = False


class Recording(Struct):
    id: str
    tool: str  # empty for a transcript or an export
    format: Format
    part_of: str = ""  # the conversation that this sub-agent worked for
    said: list[Said] = []  # parents come first

    @property
    def end(self) -> Place:
        return Place(len(self.said) - 1)

    @property
    def labels(self) -> dict[str, str]:
        return {key: value for key, value in (("source", self.tool), ("part_of", self.part_of)) if value}

    def add(self, place: Place, said: Said) -> Place:
        said.parent, said.starts_over = place.parent, place.starts_over
        if said.call and not said.call.at:  # a reply is logged when it ends, but was asked for at the message before
            asked = self.said[place.parent].at if place.parent != START else 0
            said.call.at = asked if 0 <= said.at - asked <= _LONGEST_REPLY_SECONDS else said.at
        self.said.append(said)
        return self.end

    def keep(self, place: Place, kept: list[int]) -> Place:
        """Repeats the messages that a tool's own compaction left whole."""
        for index in kept:
            place = self.add(place, replace(self.said[index], is_copy=True, call=None))
        return place

    def list_at(self, place: Place) -> list[int]:
        """The messages that a model call at that place was given."""
        found, index = [], START if place.starts_over else place.parent
        while index != START:
            said = self.said[index]
            if said.is_sent:
                found.append(index)
            index = START if said.starts_over else said.parent
        return found[::-1]

    def calls(self) -> Iterator[tuple[int, RecordedCall]]:
        """Each with the index of its reply."""
        return ((index, said.call) for index, said in enumerate(self.said) if said.call)

    def request(self, reply: int) -> list[int]:
        return self.list_at(Place(self.said[reply].parent, self.said[reply].starts_over))

    def stories(self) -> Iterator[list[Said]]:
        """All that was said: the path to the last message, across the tool's compactions, and then each other branch.

        A branch holds only its own messages, and the reply that its first one answers, if that is a tool's result.
        """
        told: set[int] = set()
        for leaf in reversed(range(len(self.said))):
            path, index = list[int](), leaf
            while index != START and (index not in told or (path and self.said[path[-1]].role is Role.TOOL)):
                path.append(index)
                index = self.said[index].parent
            told.update(path)
            if story := [self.said[index] for index in reversed(path) if not self.said[index].is_copy]:
                yield story

    def join_user_messages(self) -> None:
        """Anthropic's format has a turn's results and texts in one message, which logs spread over several lines."""
        children = Counter(said.parent for said in self.said)
        joined: list[Said] = []
        moved = {START: START}
        for index, said in enumerate(self.said):
            before = joined[moved[said.parent]] if said.parent != START else None
            if before and children[said.parent] == 1 and _goes_on(before, said):
                before.message["content"] += said.message["content"]
                moved[index] = moved[said.parent]
            else:
                moved[index] = len(joined)
                message = said.message | {"content": list(said.message["content"])}
                joined.append(replace(said, message=message, parent=moved[said.parent]))
        self.said = joined


def _goes_on(before: Said, said: Said) -> bool:
    are_users = before.message["role"] == said.message["role"] == "user"
    return are_users and before.is_copy == said.is_copy and before.is_sent == said.is_sent and not said.starts_over
