"""The client's logic does no I/O: it yields steps, and the blocking or the async client carries them out.

The outcome of a step is sent back into the generator, and its failure is thrown in as a DreamdError.
"""

import random
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ._errors import InvalidInput, Unavailable
from ._values import Removal, value_of

T = TypeVar("T")

_PAGE_SIZE = 1000
_REMOVAL_SECONDS = 600  # a redaction rewrites a whole session, and then waits for its memories
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.5


@dataclass(slots=True)
class Call:
    """Make a call that has one response, after a pause."""

    method: str
    request: Any
    timeout: float | None
    pause: float = 0.0
    meanwhile: Callable[[], None] | None = None  # work for the wait, which a driver may skip

    @property
    def takes_a_turn(self) -> bool:
        """A call that may last for minutes must not hold up the others."""
        return self.method not in ("CompactSession", "ImportSession")


@dataclass(slots=True)
class Emit(Generic[T]):
    """Hand these to the caller of an iterating method."""

    items: Iterable[T]


@dataclass(slots=True)
class Relay(Generic[T]):
    """Open a stream, after a pause, and hand the caller the items of each response until it ends."""

    method: str
    request: Any
    items_of: Callable[[Any], Iterable[T]]
    pause: float = 0.0


Steps = Generator[Call, Any, T]
Items = Generator[Call | Emit[T] | Relay[T], Any, None]


class Backoff:
    """Growing pauses from the first failure on, for a limited time."""

    def __init__(self, seconds: float) -> None:
        self._give_up_at = time.monotonic() + seconds
        self._longest = _FIRST_PAUSE_SECONDS

    def pause_after(self, error: Unavailable) -> float:
        """Raises the error when time is up."""
        pause = self._longest * random.uniform(0.5, 1)
        if time.monotonic() + pause > self._give_up_at:
            raise error
        self._longest = min(2 * self._longest, _LONGEST_PAUSE_SECONDS)
        return pause


@dataclass(frozen=True, slots=True)
class Caller:
    """Makes calls that are safe to repeat, and repeats them while the sidecar is away."""

    timeout: float
    retry_seconds: float

    def __post_init__(self) -> None:
        if not (self.timeout > 0 and self.retry_seconds >= 0):
            raise InvalidInput("timeout must be above 0, and retry_seconds at least 0")

    def call(
        self, method: str, request: Any, timeout: float | None = None, meanwhile: Callable[[], None] | None = None
    ) -> Steps[Any]:
        timeout = timeout or self.timeout
        deadline, backoff, pause = time.monotonic() + timeout, None, 0.0
        while True:
            try:
                return (yield Call(method, request, timeout, pause, meanwhile))
            except Unavailable as error:
                backoff = backoff or Backoff(self.retry_seconds)
                pause = backoff.pause_after(error)
                timeout = deadline - time.monotonic() - pause
                if timeout < _FIRST_PAUSE_SECONDS:
                    raise

    def pages(self, method: str, request: Any, field: str, cls: type[T]) -> Items[T]:
        request.page_size = _PAGE_SIZE
        while True:
            page = yield from self.call(method, request)
            yield Emit(value_of(cls, item) for item in getattr(page, field))
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def removals(self, method: str, request: Any) -> Steps[list[Removal]]:
        """A redaction or a delete, through all of its pages."""
        removals: list[Removal] = []
        while True:
            page = yield from self.call(method, request, max(self.timeout, _REMOVAL_SECONDS))
            removals += (value_of(Removal, removal) for removal in page.removals)
            if not page.next_page_token:
                return removals
            request.page_token = page.next_page_token

    def stream(self, method: str, request: Any, items_of: Callable[[Any], Iterable[T]], *, resumes: bool) -> Items[T]:
        """A stream that `resumes` is opened again whenever it breaks or ends; another, only before its first item."""
        backoff, pause, has_answered = None, 0.0, False

        def on_response(response: Any) -> Iterable[T]:
            nonlocal backoff, has_answered
            backoff, has_answered = None, True
            return items_of(response)

        while True:
            try:
                yield Relay(method, request, on_response, pause)
                if not resumes:
                    return
                raise Unavailable("dreamd ended the stream")
            except Unavailable as error:
                if has_answered and not resumes:
                    raise
                backoff = backoff or Backoff(self.retry_seconds)
                pause = backoff.pause_after(error)
