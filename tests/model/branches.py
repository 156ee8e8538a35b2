"""A simple model of branches: a copy of the whole log from each time that it was about to change."""

from copy import copy
from dataclasses import dataclass
from itertools import takewhile

from tests.core.rig import MARK


@dataclass
class Earlier:
    log: list
    policy: dict
    context: object
    at_last_append: object


def unprompted(messages, is_synced):
    """What tells one list from another: in a sync their keys, whatever the system prompt says."""
    if not is_synced:
        return [message.json for message in messages]
    prompt = list(takewhile(lambda message: message.pin.startswith("system"), messages))
    return [None] * len(prompt) + [message.key for message in messages[len(prompt) :]]


class History:
    def __init__(self, is_synced):
        self.is_synced, self.earlier = is_synced, []

    def keep(self, log, *about):
        self.earlier.append(Earlier([*map(copy, log)], *about))

    def latest_like(self, entries):
        wanted = self._name(entries)
        return next(each for each in reversed(self.earlier) if self._name(each.log) == wanted)

    def phases_after(self, log):
        """How the task stood after these messages, in each earlier log that had them."""
        wanted = self._name(log)
        return {
            each.log[len(log) - 1].phase for each in self.earlier if log and self._name(each.log)[: len(log)] == wanted
        }

    def check_nothing_is_lost(self, stored_logs):
        names, texts = [*map(self._name, stored_logs)], {entry.json for log in stored_logs for entry in log}
        for each in self.earlier:
            wanted = self._name(each.log)
            is_kept = any(name[: len(wanted)] == wanted for name in names)
            assert is_kept and texts >= {said.json for said in each.log}, "promise 1: what was set aside is lost"

    def check_nothing_shows(self, log, text):
        on_log = set(MARK.findall("".join(said.json for said in log)))
        assert set(MARK.findall(text)) <= on_log, "promise 1: what is set aside shows"

    def _name(self, messages):
        return unprompted(messages, self.is_synced)
