"""What the agents share. Each takes API MODEL [--stream], and answers each line of its input in one conversation.

None has code for dreamd. They find their provider in OPENAI_BASE_URL or ANTHROPIC_BASE_URL.
"""

import sys
from pathlib import Path

API, MODEL = sys.argv[1:3]
STREAMS = "--stream" in sys.argv
INSTRUCTIONS = "Answer from the book."
SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
FUNCTION = {"name": "read_page", "description": "Reads a page of the book.", "parameters": SCHEMA}


def read_page(number: int) -> str:
    """Reads a page of the book."""
    return Path(f"{number}.txt").read_text()


def converse(answer):
    for question in sys.stdin:
        print(answer(question.strip()))
