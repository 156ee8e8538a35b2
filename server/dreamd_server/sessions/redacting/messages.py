"""Rewrites the redacted messages, and whatever later rows have counted or hashed of them.

The session is then as if its caller had sent the new messages, under new keys.
"""

from itertools import takewhile

from msgspec.structs import replace

from dreamd_server.core.entry import Entry
from dreamd_server.core.log import LogState, is_prompt_pin
from dreamd_server.core.recounting import Recount
from dreamd_server.formats.redacting import Text
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.matching import Digests
from dreamd_server.sessions.redacting.finding import Change
from dreamd_server.store import branches, conversations, index, packing, redacting
from dreamd_server.store.branches import Branch, Left
from dreamd_server.store.database import Statement
from dreamd_server.store.tree import prompt_digest


class Rewriting:
    """`voids_all_contexts` says that something has changed which any context may have had, such as a note."""

    def __init__(
        self, held: Held, changes: dict[tuple[int, int], Change], text: Text | None, voids_all_contexts: bool
    ) -> None:
        self.statements: list[Statement] = []
        self.recounts: dict[int, Recount] = {}  # by run, of the path to its end
        self._held, self._record, self._changes, self._text = held, held.record, changes, text
        self._new_keys: dict[str, str] = {}
        self._heads: dict[int, list[Entry]] = {}  # by run, as they have become
        root = Branch(held.record.key, None, 1, 0, 0, False, 0, None)
        self._branches = {branch.run: branch for branch in sorted(branches.every(held.archive) or [root])}
        self._voids_all_contexts = voids_all_contexts or any(
            branch.is_prompt and (run, branch.last) in changes for run, branch in self._branches.items()
        )
        for branch in self._branches.values():  # parents first
            self._rewrite_run(branch)
        for branch in self._branches.values():
            self._rewrite_branch(branch)
        firsts = dict(sorted(changes, reverse=True))
        self.statements += index.forgetting(held.record.key, [(run, first - 1) for run, first in firsts.items()])

    def without_ids(self, log: LogState) -> LogState:
        """The log's state, no longer waiting for late results of calls whose ids the redaction has changed."""
        abandoned = [(id, sequence) for id, sequence in log.abandoned if self._id(id) == id]
        return replace(log, abandoned=abandoned, running=[call for call in log.running if self._id(call.id) == call.id])

    def _rewrite_run(self, branch: Branch) -> None:
        run = branch.run
        # A version of the prompt has the place of the first version, whose size all later places count.
        parts_at = branch.last + 1 if branch.is_prompt else branch.first
        recount = self.recounts[run] = self.recounts[branch.parent].before(parts_at) if branch.parent else Recount()
        stored = [packing.row_head(row) for row in self._held.archive.database.read("message_heads", run)]
        heads = self._heads[run] = []
        for old in stored:
            entry = old
            if change := self._changes.get((run, old.sequence)):
                entry = self._with_new_body(run, old, change)
                if not branch.is_prompt:
                    recount.add(old, change.facts)
            if recount.reaches(old.sequence) or change or self._voids_all_contexts:
                spans = tuple(map(self._id, entry.facts.abandons_spans))
                facts = replace(recount.pointers(entry.facts), abandons_spans=spans)
                entry = replace(entry, facts=facts, place=recount.place(old), basis=b"")
            heads.append(entry)
        if heads and not branch.is_prompt and recount.reaches(heads[-1].sequence) and any(e.digest for e in heads):
            digests = zip(heads, self._digests(branch).starting_at(branch.first), strict=False)
            heads[:] = [replace(entry, digest=digest) if entry.digest else entry for entry, digest in digests]

        changed = [new for old, new in zip(stored, heads, strict=True) if new != old]
        rows = [(run, entry.sequence, packing.pack_facts(entry), entry.digest or None) for entry in changed]
        self.statements.append(Statement("rewrite_head", rows))
        if self._record.state.conversation:  # the old rows stay: the caller's own list leads here by them
            prefixes = [(entry.digest, entry.sequence) for entry in changed]
            self.statements.append(conversations.indexing(self._record, run, prefixes))

    def _with_new_body(self, run: int, old: Entry, change: Change) -> Entry:
        key = old.key
        if key or old.pin:  # any other message is sent only once
            place = redacting.place_of(old.sequence, "" if key else old.pin)
            originals = [key or change.content_key, change.content_key]
            if change.is_common:
                originals = [redacting.only_at(place, original) for original in originals]
            known_as = key
            if not redacting.is_redacted(key):
                known_as = self._new_keys.setdefault(originals[0], redacting.new_key())
            self.statements.append(redacting.keeping(self._record, known_as, place, change.json))
            self.statements.append(self._held.redacted.linking(originals, known_as))
            key = key and known_as
        row = (run, old.sequence, len(change.json.encode()), key or None, packing.pack_text(change.json))
        self.statements.append(Statement("rewrite_body", [row]))
        return replace(old, json=change.json, facts=change.facts, key=key)

    def _digests(self, branch: Branch) -> Digests:
        parts, end = [self._heads[branch.run]], branch.first
        while branch.parent:
            branch = self._branches[branch.parent]
            parts.append(self._heads[branch.run][: end - branch.first])
            end = branch.first
        path = [entry for part in reversed(parts) for entry in part]
        prompt = list(takewhile(lambda entry: entry.key and is_prompt_pin(entry.pin), path))
        return Digests([entry.key or "\0" for entry in path], len(prompt))

    def _rewrite_branch(self, branch: Branch) -> None:
        run, recount = branch.run, self.recounts[branch.run]
        if digest := self._digest_of_run(branch):
            self.statements.append(Statement("rewrite_run_digest", [(run, digest)]))
        if branch.standing and (recount.reaches(branch.last) or self._voids_all_contexts):
            path, standing = branch.left.path, branch.left.standing
            log, last_cut = self.without_ids(standing.log), recount.segment(standing.last_cut)
            left = Left(path, replace(standing, log=log, last_cut=last_cut, appended_digest=b""))
            self.statements.append(Statement("rewrite_standing", [(run, packing.encode(left))]))

    def _digest_of_run(self, branch: Branch) -> bytes | None:
        """The digest by which the run is found, or None if the redaction leaves that as it is."""
        if branch.is_prompt:
            holder, heads = branch.prompt_holder, self._heads[branch.prompt_holder]
            is_changed = (holder, branch.last) in self._changes
            return prompt_digest(heads[branch.last - heads[0].sequence].key) if is_changed else None
        if not (branch.parent and (heads := self._heads[branch.run])):
            return None
        has_new_keys = bool(heads[0].digest) and self.recounts[branch.run].reaches(branch.first)
        is_changed = has_new_keys or (branch.run, branch.first) in self._changes
        return self._held.tree.message_digest(branch.parent, heads[0]) if is_changed else None

    def _id(self, id: str) -> str:
        return self._text.removed_from_id(id) if self._text else id
