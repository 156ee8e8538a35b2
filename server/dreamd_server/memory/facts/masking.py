"""Masks the secrets in one message after another, also those that only a call or a question gives away."""

import re
from collections.abc import Iterable

from dreamd_server.core.safe_text import clean
from dreamd_server.memory.facts.fact import Call, Field
from dreamd_server.memory.facts.secrets import Secrets

_ABOUT_A_SECRET = re.compile(r"secret|passw(?:or)?d|passphrase|token(?![a-z])|credential|api.?key|private.?key", re.I)
_BARE_VALUE = re.compile(r"(?![\w.+-]+@[\w-]+\.[a-z.]+\Z)(?=.*[\d!@#$%^&*])\S{8,2000}")  # and no email address
_SENTENCE_END = re.compile(r"[.!?]\s")
_BLANK_KEYS = ("text", "value", "data", "input")  # which say nothing of what they hold
_A_SECRETS_KEY = "password"
_LONGEST_HINT = 60


def names_a_secret(text: str) -> bool:
    return bool(_ABOUT_A_SECRET.search(text[:1_000]))


class Masking:
    def __init__(self, known: Iterable[str]) -> None:
        self.secrets = Secrets(known)
        self.sequence = 0  # of the message that is being read, which each mask points to

    def text(self, text: str, key: str = "") -> str:
        return self.secrets.masked(clean(text), self.sequence, key)

    def reply(self, text: str, to: str) -> str:
        """The answer to "What is your password?" needs no key."""
        is_asked_for = names_a_secret(_SENTENCE_END.split(to[-300:].strip())[-1]) and _BARE_VALUE.fullmatch(
            text.strip()
        )
        return self.text(text.strip(), _A_SECRETS_KEY) if is_asked_for else self.text(text)

    def arguments(self, fields: list[Field]) -> list[Field]:
        """In `fill(element="Password", text=…)`, one argument gives another away."""
        hints = (f.value for f in fields if len(f.value) < _LONGEST_HINT and f.key not in _BLANK_KEYS)
        masked = [field._replace(value=self.text(field.value, field.key)) for field in fields]
        return self._with_blanks_masked(masked) if any(map(names_a_secret, hints)) else masked

    def result(self, call: Call) -> None:
        """A call that asks for a secret may get it back bare."""
        if names_a_secret(" ".join([call.tool, *(field.value[:200] for field in call.arguments[:5])])):
            call.values = self._with_blanks_masked(call.values)
            is_bare = not call.values and _BARE_VALUE.fullmatch(call.output)
            call.output = self.text(call.output, _A_SECRETS_KEY if is_bare else "")

    def _with_blanks_masked(self, fields: list[Field]) -> list[Field]:
        return [
            field._replace(value=self.text(field.value, _A_SECRETS_KEY))
            if field.key in _BLANK_KEYS and " " not in field.value
            else field
            for field in fields
        ]
