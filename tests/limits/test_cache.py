import gc
import tracemalloc

import pytest

from dreamd_server.limits import MIB
from tests.chat import answer, user
from tests.faults.rig import Rig, tasks
from tests.looking import context_of

SHAPES = {
    "one message": [user("Hello.")],
    "many tiny messages": [user("Yes?"), answer("Yes.")] * 40,
    "tool output": tasks(1, tokens=10_000),
    "wide characters": [user("Thanks \N{GRINNING FACE} " * 2_000)],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_cache_holds_about_its_size_in_bytes(shape):
    rig = Rig(cache_bytes=MIB // 2)
    rig.append("warm-up", SHAPES[shape])
    tracemalloc.start()
    try:
        for number in range(200 if shape == "one message" else 40):
            rig.append(f"s{number}", SHAPES[shape], policy={"dream_tokens": 10**6}, return_context=True)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert MIB // 8 < held < MIB * 0.75


def test_a_session_is_the_same_after_it_has_left_the_cache():
    rig = Rig(cache_bytes=1)
    context = rig.append("s", tasks(3), return_context=True).context
    rig.append("other", tasks(1))
    assert context_of(rig.sessions, "s") == context
