"""The tokens that stand now, and the tenant of each."""

import secrets
import threading
import time
from collections.abc import Callable
from hashlib import blake2b

from dreamd_server import metrics
from dreamd_server.errors import CannotStart
from dreamd_server.flag_files import text_of
from dreamd_server.logs import log
from dreamd_server.settings import Settings
from dreamd_server.tenants import listing
from dreamd_server.tenants.grant import Grant

REREAD_SECONDS = 0.25
# A file that is being written lacks tokens, and may end in half of one. Either counts only once it has lasted so long.
SETTLE_SECONDS = 2.0
_FLAG = "--tenants-file"


def _own_token(settings: Settings) -> str:
    if settings.token and settings.token_file:
        raise CannotStart("give --token or --token-file, not both")
    token = (text_of("--token-file", settings.token_file) if settings.token_file else settings.token).strip()
    if (settings.token or settings.token_file) and not listing.is_token(token):
        raise CannotStart("the token must be one line of ASCII text")
    return token


class Tenants:
    """Safe for any thread. Raises CannotStart for settings that it cannot use; later faults of the file are logged."""

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        if not listing.is_name(settings.tenant):
            raise CannotStart(f"--tenant must be {listing.NAME_RULE}")
        token = _own_token(settings)
        self._fixed = {token: settings.tenant} if token else {}
        self._path, self._clock, self._sleep = settings.tenants_file, clock, sleep
        # The settings alone decide this, so nothing that happens to the file can let everyone in.
        self._for_all = None if token or self._path else Grant(settings.tenant)
        self._key = secrets.token_bytes(32)
        self._rereading = threading.Lock()
        text = text_of(_FLAG, self._path) if self._path else ""
        self._text: str | None = text  # None while the file cannot be read
        self._listing = listing.read(text, self._fixed)
        if self._listing.problems:
            raise CannotStart(f"{_FLAG} {self._path}: {self._listing.problems[0]}")
        # Read without the lock, so it is replaced and never changed.
        self._grants = {self._digest(token): Grant(tenant) for token, tenant in self._listed().items()}
        self._leaving: dict[bytes, float] = {}  # since when each has been missing from the file
        self._unfinished: dict[bytes, float] = {}  # since when the file has ended in this new token
        self._logged_error = ""

    @property
    def needs_token(self) -> bool:
        return self._for_all is None

    def served(self) -> set[str]:
        """The tenants that can call this sidecar. It compacts and expires their sessions, and no others."""
        return {self._for_all.tenant} if self._for_all else {grant.tenant for grant in self._grants.values()}

    def known(self, token: str) -> Grant | None:
        """Never blocks. If it gives None, ask `admit` before refusing the caller."""
        return self._for_all or self._grants.get(self._digest(token))

    def admit(self, token: str) -> Grant | None:
        """Also knows a token that has only just been added, for which it may wait."""
        if token and not self.known(token):
            self.reread()
            while self._digest(token) in self._unfinished:
                self._sleep(REREAD_SECONDS)
                self.reread()
        return self.known(token)

    def reread(self) -> None:
        """Goes by the file's text, since its time and size can stay the same through a change."""
        if not self._path:
            return
        with self._rereading:
            try:
                text = text_of(_FLAG, self._path)
            except CannotStart as error:
                self._text, self._leaving, self._unfinished = None, {}, {}
                self._report(str(error))
                return
            if text != self._text:
                self._text, self._listing = text, listing.read(text, self._fixed)
                self._report("; ".join(self._listing.problems[:10]))
            elif not (self._leaving or self._unfinished):
                return
            self._apply()

    def _listed(self) -> dict[str, str]:
        return self._listing.tenants | self._fixed

    def _apply(self) -> None:
        now, read, before = self._clock(), self._listing, self._grants
        listed = {self._digest(token): tenant for token, tenant in self._listed().items()}
        missing = before.keys() - listed.keys() - set(map(self._digest, read.garbled)) if read.is_whole else set()
        leaving = _unsettled(missing, self._leaving, now)
        new = listed.keys() - before.keys()
        unfinished = _unsettled(new & {self._digest(read.last_word)}, self._unfinished, now)

        grants = {digest: grant for digest, grant in before.items() if digest not in missing or digest in leaving}
        for digest, tenant in listed.items():
            if digest not in unfinished and not (digest in grants and grants[digest].tenant == tenant):
                grants[digest] = Grant(tenant)
        self._grants, self._leaving, self._unfinished = grants, leaving, unfinished

        withdrawn = set(before.values()) - set(grants.values())
        for grant in withdrawn:
            grant.withdraw()
        if grants != before:
            added = len(grants) - len(before) + len(withdrawn)
            log.info("tokens changed", added=added, withdrawn=len(withdrawn), tenants=len(self.served()))

    def _report(self, error: str) -> None:
        metrics.FALLBACK_IN_USE.labels("tenants_file").set(bool(error))
        if error and error != self._logged_error:
            log.error("the tenants file has a fault", error=error)
        self._logged_error = error

    def _digest(self, token: str) -> bytes:
        """Tokens are only ever compared by this. Under a secret key, the time that takes says nothing about them."""
        return blake2b(token.encode(errors="backslashreplace"), key=self._key, digest_size=32).digest()


def _unsettled(digests: set[bytes], since: dict[bytes, float], now: float) -> dict[bytes, float]:
    """Those of the digests whose time is not yet up, each with its start."""
    return {digest: start for digest in digests if now - (start := since.get(digest, now)) < SETTLE_SECONDS}
