"""What makes a model's notes fit to commit."""

import re

from dreamd_server.memory.protocol import Rejected


def notes_in(reply: str) -> str:
    found = re.search(r"<notes>(.*)</notes>", reply, re.S)
    if not found or not found[1].strip():
        raise Rejected("invalid_draft", "the reply has no notes")
    return found[1].strip()
