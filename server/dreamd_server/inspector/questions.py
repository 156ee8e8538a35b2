"""What the page asks for, in the query of a URL."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from dreamd import InvalidInput

Number = Annotated[int, Meta(ge=0, lt=2**31)]


class Question(Struct, frozen=True):
    """Each answer reads only some of these. Where a number may be left out, 0 says the same."""

    session: str = ""
    call: Number = 0  # 0 is the context as it is now
    branch: Number = 0
    message: Number = 0  # a sequence
    position: Number | None = None  # of a message in a context, from 0
    checkpoint: Number = 0
    first: Number = 0
    last: Number = 0
    block: int = 0
    start: Number = 0  # in characters
    query: str = ""
    page: str = ""
    labels: dict[str, str] = {}


def question_of(pairs: Iterable[tuple[str, str]]) -> Question:
    """`labels` is a JSON object."""
    fields: dict[str, object] = dict(pairs)
    try:
        fields["labels"] = msgspec.json.decode(str(fields.get("labels", "{}")))
        return msgspec.convert(fields, Question, strict=False)
    except msgspec.MsgspecError as error:
        raise InvalidInput(f"this link is not valid: {error}") from None
