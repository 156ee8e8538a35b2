"""Every single flipped bit of a blob is either noticed or harmless."""

import msgspec
import pytest

from dreamd_server.core import notes
from dreamd_server.core.entry import Entry, Facts, Output, Place
from dreamd_server.core.log import LogState
from dreamd_server.core.memory_text import Memory
from dreamd_server.core.policy import Policy
from dreamd_server.core.state import VERSION, Conversation, State
from dreamd_server.formats import Format, Role
from dreamd_server.store import packing
from dreamd_server.store.runs import Path

STATE = State(Format.ANTHROPIC, Policy(), epoch=7, version=VERSION)
ENTRY = Entry(
    9, "", Facts(Role.TOOL, 40, outputs=(Output("call_1", 30),)), Place(8, 2, (2,), 900), "plan", "", b"b" * 8
)
MEMORY, MERGE_STATE = packing.pack_memory(Memory(), b"the merge state")
BLOBS = {
    "a short body": (packing.pack_text('{"role":"user","content":"Pay 100."}'), packing.unpack_body),
    "a long body": (packing.pack_text(f'["{"tide " * 300}"]'), packing.unpack_body),
    "a body whose size is one bit": (packing.pack_text(f'"{"a" * (2**17 - 2)}"'), packing.unpack_body),
    "notes": (packing.pack_text("N"), packing.unpack_text),
    "facts": (packing.pack_facts(ENTRY), lambda data: packing.unpack_facts(data, 9, "plan")),
    "a state": (packing.pack_state(STATE, Path(), 0), packing.unpack_state),
    "a branched state": (packing.pack_state(STATE, Path(5, 6), 2), packing.unpack_state),
    "a memory": (MEMORY, packing.unpack_memory),
    "a merge state": (MERGE_STATE, lambda data: packing.unpack_merge_state(MEMORY, data)),
}


@pytest.mark.parametrize(("blob", "unpack"), BLOBS.values(), ids=BLOBS)
def test_no_flipped_bit_reads_as_another_value(blob, unpack):
    right, harmless = unpack(blob), 0
    for bit in range(8 * len(blob)):
        try:
            found = unpack((int.from_bytes(blob) ^ 1 << bit).to_bytes(len(blob)))
        except packing.Corrupt:
            continue
        assert found == right
        harmless += 1
    assert harmless <= 8  # zstd ignores a few bits


@pytest.mark.parametrize(("sequence", "pin"), [(8, "plan"), (9, "plam"), (9, "")])
def test_facts_belong_to_their_sequence_and_pin(sequence, pin):
    with pytest.raises(packing.Corrupt):
        packing.unpack_facts(packing.pack_facts(ENTRY), sequence, pin)


@pytest.mark.parametrize(
    ("fields", "is_of_default_tenant"),
    [
        ({"redactions": 1}, True),
        ({"notes": notes.with_added((), "A note.", 0, 0)}, True),
        ({"log": LogState(last_unpin=1)}, True),
        ({"conversation": Conversation(b"")}, True),
        ({"fed_back_digest": b"d"}, True),
        ({}, False),
    ],
)
def test_schema_1_cannot_read_a_state_that_it_would_harm(fields, is_of_default_tenant):
    packed = packing.pack_state(state := msgspec.structs.replace(STATE, **fields), Path(), 0, is_of_default_tenant)
    assert packing.unpack_state(packed) == (state, Path(), 0)
    with pytest.raises(msgspec.ValidationError):
        msgspec.msgpack.decode(packed, type=State)


def test_a_merge_state_may_be_empty():
    assert packing.unpack_merge_state(*packing.pack_memory(Memory(), b"")) == b""


def test_a_reader_that_knows_no_checksums_passes_over_them():
    assert msgspec.msgpack.decode(packing.pack_state(STATE, Path(), 0), type=State) == STATE
    found = msgspec.msgpack.decode(packing.pack_facts(ENTRY), type=tuple[Facts, Place, bytes])
    assert found == (ENTRY.facts, ENTRY.place, ENTRY.basis)


@pytest.mark.parametrize("body", [b"", b'{"role":"user#}', b'{"role":"us\xe5r"}', "text"])
def test_a_body_of_schema_1_must_still_be_json(body):
    assert packing.unpack_body(b'{"role":"user"}') == '{"role":"user"}'
    with pytest.raises(packing.Corrupt):
        packing.unpack_body(body)
