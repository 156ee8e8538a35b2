import json

from hypothesis import given, settings
from hypothesis import strategies as st

from dreamd import Context
from dreamd.v1 import memory_pb2 as pb

VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=8,
)
MESSAGES = st.lists(st.dictionaries(st.text(max_size=2), VALUES, max_size=3), max_size=3)


def wreck(value):
    if isinstance(value, dict | list):
        for child in list(value.values() if isinstance(value, dict) else value):
            wreck(child)
        value.clear()


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 6), MESSAGES), min_size=1, max_size=4))
def test_differences_rebuild_each_context_whatever_was_done_to_earlier_copies(differences):
    history = [(Context(pb.Context()), [])]
    for reused, new in differences:
        base, expected = history[-1]
        difference = pb.Context(
            cursor="c", reused=min(reused, len(expected)), messages=[pb.Message(json=json.dumps(m)) for m in new]
        )
        history.append((context := Context(difference, base), expected[:reused] + new))
        assert json.dumps(context.messages) == json.dumps(history[-1][1])
        wreck(context.messages)
    for base, expected in history:
        assert json.dumps(Context(pb.Context(reused=len(expected)), base).messages) == json.dumps(expected)
