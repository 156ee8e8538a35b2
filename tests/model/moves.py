"""What an agent may do next. Each move names a method of `Conversation`, and its arguments."""

from hypothesis import strategies as st

from tests.model.conversation import FINISHED, RUNNING

seldom = st.sampled_from([False, False, False, True])
mostly = st.sampled_from([True, True, True, False])
task_states = st.sampled_from([None, None, None, RUNNING, FINISHED])
policies = st.fixed_dictionaries(
    {
        "max_context_tokens": st.sampled_from([1_500, 4_000, 600, 20_000, 250]),
        "window_tokens": st.sampled_from([400, 100, 5_000]),
        "dream_tokens": st.sampled_from([0, 150, 8_000]),
        "memory_tokens": st.sampled_from([300, 200]),
        "keep_tasks": st.sampled_from([1, 1, 2]),
        "memory_role": st.integers(0, 3),
    }
)


def _move(name, *arguments):
    return st.tuples(st.just(name), *arguments)


_sizes = st.sampled_from([3, 3, 3, 20, 20, 60, 200, 700])
_output_sizes = st.sampled_from([5, 60, 60, 200, 500, 6_000])
_user = _move("user", st.sampled_from([3, 3, 3, 20, 20, 60, 200, 700, 5_000]))
_answer = _move("answer", _sizes, st.booleans())
_calls = _move("calls", st.integers(1, 4), st.booleans(), st.booleans(), seldom)
_all_results = _move("results", st.just(99), _output_sizes, st.just(False), st.just(False))
_any = st.one_of(
    _user,
    _answer,
    _calls,
    _all_results,
    _move("results", st.integers(0, 2), _output_sizes, mostly, seldom),
    _move("pin", st.sampled_from(["plan", "rules"]), st.sampled_from(["system", "user"]), _sizes),
    st.one_of(_move("system", _sizes), _move("broken_off"), _move("blank")).map(tuple),
)
_round = st.one_of(
    st.tuples(_calls, _all_results),
    st.tuples(_move("read"), _move("file", _output_sizes, mostly)),
    st.tuples(_calls, _all_results) | st.tuples(_move("tool_search"), _move("found_tool")),
)
_rounds = st.lists(_round, max_size=3).map(lambda rounds: [m for r in rounds for m in r])
tasks = st.tuples(_user, _rounds, _answer).map(lambda task: [task[0], *task[1], task[2]])
_late = _move("results", st.integers(0, 2), _output_sizes, st.just(True), seldom)
_interruptions = st.tuples(_calls, _user, _any, _late).map(list)
batches = st.one_of(st.lists(_any, max_size=5), st.tuples(_calls, _any, _any).map(list), _interruptions, tasks)
text_commands = st.tuples(_answer, _user).map(list)
