"""The contexts that writes have handed out, to be compared with what the session builds again."""

from dreamd_server.sessions.browsing import browse
from dreamd_server.sessions.history import past
from dreamd_server.store.records import DEFAULT_TENANT
from tests.model.promises import as_sent, texts

_STRIDE = 7_919  # a prime, so that the looks spread over all calls


class PastCalls:
    def __init__(self, rig, session_id):
        self._rig, self._session_id = rig, session_id
        self._served, self._looks = [], 0

    def note(self, context, answered=None):
        """After a write. The context that its reply `answered` is a call too, if only a read had given it."""
        new = self._browse(lambda record, _: record.state.account.calls) - len(self._served)
        given = [each for each in (answered, context) if each]
        assert new <= len(given), "a call was recorded that nobody made"
        self._served += given[len(given) - new :]
        assert not context or texts(self._served[-1]) == texts(context), "a call was not recorded"

    def check_some(self, number):
        """Returns how many of them were for messages that the log has set aside since."""
        set_aside = 0
        for _ in range(min(number, len(self._served))):
            self._looks += 1
            set_aside += self._browse(self._check_the_next)
        return set_aside

    def _check_the_next(self, record, archive):
        index = self._looks * _STRIDE % len(self._served)
        stored, built, is_exact = past.context_at(record, archive, index + 1, self._rig.sessions.tokenizer.count)
        served = self._served[index]
        assert (built.system, as_sent(built.messages)) == (served.system, as_sent(served.messages)), (
            f"call {index + 1} is built otherwise"
        )
        assert is_exact, f"call {index + 1} is not known to be exact"
        return bool(past.branch_of(stored, record, archive))

    def _browse(self, look):
        return browse(self._rig.database, DEFAULT_TENANT, self._session_id, look)
