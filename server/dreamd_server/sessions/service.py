"""Each operation that changes a session or reads its context: lock, apply the rules, save, answer."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from itertools import chain

from msgspec.structs import replace

from dreamd_server import limits, metrics
from dreamd_server.core import learning
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.log import SYSTEM_PIN
from dreamd_server.core.policy import RANGES, Policy
from dreamd_server.core.room import Limits
from dreamd_server.core.session import Changes
from dreamd_server.core.state import VERSION, State, Usage
from dreamd_server.errors import Exhausted, InvalidInput, MovedOn, NotFound, WrongState
from dreamd_server.formats import Format
from dreamd_server.formats.refusals import TooLarge
from dreamd_server.memory.protocol import Built
from dreamd_server.sessions import answers, applying, moving, repeats, specs, syncing
from dreamd_server.sessions.cache import Held, SessionCache, SessionName, retried
from dreamd_server.sessions.ledger import Ledger
from dreamd_server.sessions.reading import Reader
from dreamd_server.sessions.redacting.late_replies import LateReplies
from dreamd_server.sessions.redacting.screening import screened
from dreamd_server.sessions.requests import Answer, Difference, Spec, Write, check_name, check_size, relabelled
from dreamd_server.store import jobs, packing, pruning, records
from dreamd_server.store.database import StaleRead, Statement, WriteConflict
from dreamd_server.store.records import DEFAULT_TENANT, Request
from dreamd_server.tokens import Tokenizer


class Sessions:
    """The operations on one tenant's sessions. `of` gives those of another tenant."""

    def __init__(self, cache: SessionCache, tokenizer: Tokenizer, default_policy: Policy) -> None:
        self.database = cache.database
        self.tokenizer = tokenizer
        self.default_policy = default_policy
        self.outdated_in_use: set[SessionName] = set()  # `Upgrade` rebuilds these ahead of idle sessions
        self.tenant = DEFAULT_TENANT
        self.late_replies = LateReplies()
        self._cache = cache

    def of(self, tenant: str) -> "Sessions":
        if tenant == self.tenant:
            return self
        other = copy(self)
        other.tenant = tenant
        return other

    def write(self, write: Write) -> Answer:
        """Carries out an append or a sync, in one transaction."""
        write.check()
        reader = Reader(write, self.tokenizer.count)
        # Parsing and counting happen before the lock is taken, so that no other request waits for them.
        reader.read_ahead(self.glance(write.session_id))
        if write.request_id and not all(message.pin for message in write.messages):
            # Looking up the request id costs 6% of a step, and repeats are rare, so the first attempt assumes a new id.
            # A repeat then fails, at the latest on the store's unique key, and the second attempt recognises it.
            with suppress(WriteConflict, StaleRead, InvalidInput, MovedOn, Exhausted):
                return self._write(write, reader, expects_new_id=True)
        return self._write_with_retries(write, reader, expects_new_id=False)

    def _write(self, write: Write, reader: Reader, expects_new_id: bool) -> Answer:
        """Lock, check, apply, save. The answer leaves only once the save is on disk."""
        digest = repeats.write_digest(write) if write.request_id else b""
        with self._cache.locked((self.tenant, write.session_id)) as found:
            if write.keys is None:  # a sync brings the history with it
                specs.check_not_gone(write.spec_digest, write.session_id, found)
            if not write.spec and specs.is_stale(write.spec_digest, found):
                return Answer(needs_spec=True)
            held = found or self._cache.create(self.new_record(write.session_id, write.format, write.policy))
            record, session, state = held.record, held.session, held.record.state
            self._admit(write, held)
            if write.keys:
                self.late_replies.redact(write, held)
            if state.redactions:
                write = screened(write, held)
                reader = Reader(write, self.tokenizer.count)
            prompt = reader.prompt(state.format)
            if prompt and (last := session.log.last_sequence) and session.log[last].key:  # a synced session
                write.check_no_prompt()

            may_be_repeat = found is not None and not (expects_new_id and session.is_as_seen(write.cursor))
            if may_be_repeat and (earlier_end := repeats.earlier_end(held, write.request_id, digest)) is not None:
                answer = answers.answer(held, write)
                answer.last_sequence = earlier_end
                if write.spec and specs.differs(write.spec, prompt, held):  # a late repeat must not undo a change
                    answer.spec_digest = specs.stale_digest(record)
                return answer
            if write.expected_sequence not in (None, end := session.log.last_sequence):
                raise MovedOn(f"expected_sequence is {write.expected_sequence}, but the log ends at {end}")

            if write.keys is None:
                plan = syncing.Plan([m for at in range(write.length) for m in reader.messages(state.format, at)])
            elif (plan := syncing.plan(write, write.keys, held, reader)).needs_messages:
                return Answer(matched=plan.matched, needs_messages=True, spec_digest=write.spec_digest)

            state_before, labels_before, ledger = packing.encode(state), record.labels, Ledger(held)
            kept = applying.apply(write, plan, reader, held, ledger)

            # Answer. After waiting for the disk, this would find the processor's caches cold.
            answer = answers.answer(held, write, ledger)
            answer.matched, answer.set_aside = plan.matched, end - kept

            # Save. A stateless caller repeats its spec with every call, which should cost no write.
            tokens = sum(entry.facts.tokens for entry in session.changes.entries)
            is_unchanged = session.changes == Changes() and packing.encode(state) == state_before
            if not (found and is_unchanged and record.labels == labels_before):
                request = Request(write.request_id, digest, session.log.last_sequence, may_be_repeat)
                self.save(held, labels_before, request, ledger, write.at)
        ledger.count()
        metrics.APPENDED_TOKENS.inc(tokens)
        answers.observe(answer, self.tenant, write.session_id)
        return answer

    _write_with_retries = retried(_write)

    def context(self, request: Write) -> Answer:
        """Reads a session's context. It writes only if the request changes the spec or hands back a refusal."""
        if request.max_tokens and request.max_tokens < (least := RANGES["max_context_tokens"][0]):
            raise InvalidInput(f"max_tokens is {request.max_tokens}, but must be at least {least}")
        request.is_a_call = False
        answer = self._read(request) if request.spec in (None, Spec()) else self.write(request)
        if request.refusal and not answer.needs_spec:
            answer = self._shorten(request, request.refusal)
        if answer.overflow:
            raise WrongState(answer.overflow[0])
        return answer

    @retried
    def rewind(
        self, session_id: str, last_sequence: int, cursor: str = "", request_id: str = "", branch: int = 0
    ) -> int:
        """Takes the log back to a message, or to another branch. Returns the sequence at which the log then ends."""
        check_name("request_id", request_id, may_be_empty=True)
        digest = repeats.rewind_digest(branch, last_sequence)
        with self.existing(session_id) as held:
            log = held.session.log
            if repeats.earlier_end(held, request_id, digest) is not None:
                return (
                    moving.for_rewind(held, branch, 0).last_sequence if branch and not last_sequence else last_sequence
                )
            if cursor and not held.session.is_as_seen(Cursor.parse(cursor)):
                raise MovedOn(f"the session has changed since that cursor; its log ends at {log.last_sequence}")
            to, had_prompt = moving.for_rewind(held, branch, last_sequence), SYSTEM_PIN in log.state.pins
            kept = moving.move(held, to)
            specs.note_rewind(held.record.state, kept, had_prompt)
            Ledger(held).moved()
            self.save(held, held.record.labels, Request(request_id, digest, 0))
            return to.last_sequence

    @retried
    def update(self, session_id: str, policy: Mapping[str, int], labels: Mapping[str, str]) -> None:
        with self.existing(session_id) as held:
            record, labels_before = held.record, held.record.labels
            if "model_window_tokens" in policy:
                held.session.loosen(Limits())
            held.session.change_policy(record.state.policy.changed(policy))
            record.labels = relabelled(labels_before, labels)
            self.save(held, labels_before)

    @retried
    def compact(self, session_id: str, instructions: str = "") -> range:
        """Cuts a checkpoint from the history before the kept tasks. Returns the numbers of all pending checkpoints."""
        check_size("instructions", instructions, limits.TEXT_ARGUMENT_BYTES)
        with self.existing(session_id) as held:
            state = held.record.state
            held.session.compact()
            state.is_live = True
            self._cache.save(held, instructions=instructions)
            return range(state.committed + 1, state.last_cut.number + 1)

    def delete(self, session_id: str, unchanged_since: float = float("inf")) -> bool:
        """Returns whether a session was deleted. Its bytes may linger in the database's files until `scrub`."""
        check_name("session_id", session_id)
        return self._cache.erase((self.tenant, session_id), unchanged_since)

    @retried
    def rebuild(self, session_id: str, from_sequence: int) -> None:
        """Queues the memories from that message on to be built again from the log, without the model.

        Each stays in use until its replacement commits.
        """
        with self.existing(session_id) as held:
            held.session.reopen(from_sequence)
            self._cache.save(held)

    @retried
    def upgrade(self, session_id: str, is_in_use: bool) -> None:
        """Queues a rebuild if an older dreamd wrote the session's memories. Idle sessions wait behind live ones."""
        with self._cache.locked((self.tenant, session_id)) as held:
            if held and held.record.is_outdated:
                state = held.record.state
                state.is_live = is_in_use or (state.is_live and state.pending > 0)
                held.session.reopen(1)
                self._cache.save(held)

    @retried
    def commit(self, job: jobs.Job, built: Built) -> None:
        """Stores the memory that a job has built, and lets the session adopt it.

        Raises LeaseLost or SetAside for a stale job. The store checks the lease again in the same transaction.
        """
        with self._cache.locked((job.tenant, job.session_id)) as held:
            if not held or held.record.key != job.session_key:
                raise jobs.LeaseLost
            jobs.check_lease(self.database, job)
            jobs.check_on_log(job, held.archive)
            held.session.commit(job.segment, built.memory)
            self._cache.save(held, jobs.committing(job, built, held.archive))

    @contextmanager
    def existing(self, session_id: str) -> Iterator[Held]:
        """Locks and loads a session, or raises NotFound. The rules of `SessionCache.locked` apply."""
        check_name("session_id", session_id)
        with self._cache.locked((self.tenant, session_id)) as held:
            if not held:
                raise no_such_session(session_id)
            yield held

    def glance(self, session_id: str) -> records.Record | None:
        return self._cache.glance((self.tenant, session_id))

    def save(
        self,
        held: Held,
        labels_before: Mapping[str, str],
        request: Request | None = None,
        ledger: Ledger | None = None,
        at: float = 0,
    ) -> None:
        """Saves what a caller changed in a locked session."""
        record = held.record
        more = pruning.requests(record, now := at or time.time())
        record.updated_at, record.state.is_live = now, True
        if not record.key:
            self._cache.reserve(held)
        more += [records.labelling(record)] if record.labels != labels_before else []
        statements = chain(more, ledger.statements() if ledger else ())
        self._cache.save(held, statements, request=request if request and request.id else None)

    def save_upkeep(self, held: Held, more: Sequence[Statement]) -> None:
        """Saves a locked session after a change that is not a caller's, and so does not put off its expiry."""
        self._cache.save(held, more)

    def rewrite(self, held: Held, statements: Sequence[Statement]) -> None:
        """Saves a locked session with changes to its stored messages."""
        self._cache.rewrite(held, statements)

    def new_record(self, session_id: str, format: Format | None, policy: Mapping[str, int]) -> records.Record:
        state = State(format or Format.OPENAI_CHAT, self.default_policy.changed(policy), epoch=secrets.randbits(31))
        state.version = VERSION
        return records.new_record(self.tenant, session_id, state, time.time())

    @retried
    def _shorten(self, request: Write, refusal: TooLarge) -> Answer:
        """Learns a smaller limit from the provider's refusal, and answers with a context within it.

        If no such context exists, it raises WrongState and the session keeps its old limits.
        """
        with self.existing(request.session_id) as held:
            learning.from_refusal(held.session, refusal, request.cursor)
            context = held.session.context
            if context.fits and request.cursor and not learning.is_shorter(context, request.cursor, refusal):
                tokens = request.cursor.tokens or context.tokens
                raise WrongState(
                    f"the provider refused the request as too large, but its messages have only {tokens} "
                    "tokens and cannot be shortened; look at its tools, its system prompt and the room for the reply"
                )
            answer = answers.answer(held, replace(request, is_a_call=True), ledger := Ledger(held))
            if answer.overflow:
                raise WrongState(f"the provider refused the context as too large, but {answer.overflow[0]}")
            self.save(held, held.record.labels, ledger=ledger)
        metrics.note_provider_refusal(refusal.excess, self.tenant, request.session_id)
        return answer

    @retried
    def _read(self, request: Write) -> Answer:
        request.check()
        with self._cache.locked((self.tenant, request.session_id)) as held:
            specs.check_not_gone(request.spec_digest, request.session_id, held)
            if not request.spec and specs.is_stale(request.spec_digest, held):
                return Answer(needs_spec=True)
            if not held:
                usage = Usage(max_context_tokens=self.default_policy.max_context_tokens)
                return Answer(usage=usage, context=Difference([], [], 0, "", 0, usage))
            self._admit(request, held)
            answer = answers.answer(held, request)
        answers.observe(answer, self.tenant, request.session_id)
        return answer

    def _admit(self, write: Write, held: Held) -> None:
        """Refuses a request that does not suit the session, and notes that the session is in use."""
        state = held.record.state
        if write.format and write.format is not state.format:
            raise InvalidInput(f"the format is {write.format.name}, but the session holds {state.format.name} messages")
        adds = write.messages or write.keys is not None or (write.spec and write.spec.prompt)
        if state.conversation and adds and not write.proxied:
            raise WrongState("the session is a conversation of the proxy's, which only its agent's requests can add to")
        if write.is_typed and state.format is not Format.OPENAI_CHAT:
            raise InvalidInput(f"typed messages need the OPENAI_CHAT format, not {state.format.name}; send `json`")
        if write.policy:  # a bad one is refused even where it has no effect
            state.policy.changed(write.policy)
        if held.record.is_outdated:
            self.outdated_in_use.add((self.tenant, held.record.id))


def no_such_session(session_id: str) -> NotFound:
    return NotFound(f"there is no session {session_id!r}")
