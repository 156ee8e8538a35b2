"""Waits for compaction, in place of the seconds that a model or a person takes."""

import time

import dreamd

_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 0.25


def settle(session: dreamd.Session) -> dreamd.SessionInfo:
    """Returns once compaction is done or held up."""
    pause = _POLL_SECONDS
    while (info := session.info()).pending_checkpoints and not info.last_error:
        time.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_POLL_SECONDS)
    return info
