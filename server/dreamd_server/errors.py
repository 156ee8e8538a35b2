"""Every way that a request is refused. The API gives each its status code; the text goes to the caller."""


class Refusal(Exception):
    """A request that was not carried out. Its text names the cause and never quotes message content."""


class InvalidInput(Refusal):
    """Malformed, or past a size limit."""

    def said_of(self, subject: str) -> "InvalidInput":
        """For a text such as "has no role", which lacks its subject."""
        return (OverLimit if isinstance(self, OverLimit) else InvalidInput)(f"{subject} {self}")


class OverLimit(InvalidInput):
    """Past one of the stated limits."""


class Unauthenticated(Refusal):
    """The caller's token is missing, wrong, or was withdrawn during the call."""


class NotFound(Refusal):
    """There is no such session."""


class AlreadyExists(Refusal):
    """An import would overwrite other messages."""


class MovedOn(Refusal):
    """The session is no longer where the caller thinks."""


class WrongState(Refusal):
    """The request is sound, but not for this session as it stands."""


class Exhausted(Refusal):
    """The store is full, or too much is going on at once."""


class Busy(Exhausted):
    """Too much is going on at once."""


class Unavailable(Refusal):
    """The store cannot be reached now; a retry may succeed."""


class NotServing(Unavailable):
    """The store is not open, and has logged why."""


class Crowded(Unavailable):
    """Too many requests are waiting, which soon passes."""


class Damaged(Refusal):
    """Something in the store is not what was written. No retry helps."""


class CannotStart(Exception):
    """A setting, port or store that the server cannot use. Its text is one line for the operator."""
