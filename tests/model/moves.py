"""What an agent may do next. Each move names a method of `Script`, and its arguments."""

from hypothesis import strategies as st

from tests.model.said import FINISHED, RUNNING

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
        "model_window_tokens": st.sampled_from([0, 0, 3_000, 6_000]),
        "max_context_images": st.sampled_from([3, 20, 2]),
        "max_context_bytes": st.sampled_from([20_000_000, 20_000_000, 3_000]),
    }
)


def move(name, *arguments):
    return st.tuples(st.just(name), *arguments)


def _either(*strategies):
    """Unlike `one_of`, it counts as one choice inside another."""
    return st.one_of(*strategies).map(tuple)


_sizes = st.sampled_from([3, 3, 3, 20, 20, 60, 200, 700])
_output_sizes = st.sampled_from([5, 60, 60, 200, 500, 6_000])
thinks = st.sampled_from([False, False, False, True, "thinking_blocks", "reasoning_details"])
_few_lifetimes = st.sampled_from([(), (), (), (), ("",), ("1h",)])
_few_images = st.sampled_from([(), (), (), (), (), (0,), (700, 700)])  # their sizes in bytes
_user = move("user", st.sampled_from([3, 3, 3, 20, 20, 60, 200, 700, 5_000]), _few_lifetimes, _few_images)
_answer = move("answer", _sizes, thinks)
calls = move("calls", st.integers(1, 4), st.booleans(), thinks, seldom, st.sampled_from(["", "", "job", "tab"]))
all_results = move("results", st.just(99), _output_sizes, st.just(False), st.just(False), _few_lifetimes, _few_images)
pin = move(
    "pin", st.sampled_from(["plan", "rules"]), st.sampled_from(["system", "user"]), _sizes, _few_lifetimes, _few_images
)
state = move("state", st.integers(0, 5))
summary = move("summary", st.booleans(), mostly)
job_result = move("job_result", _output_sizes, mostly, st.booleans(), _few_images)
approve = move("approve", mostly)
referenced_round = move("referenced_round", st.integers(1, 2), _output_sizes)
any_move = st.one_of(
    _user,
    _answer,
    calls,
    all_results,
    move("results", st.integers(0, 2), _output_sizes, mostly, seldom),
    pin,
    _either(move("system", _sizes, _few_lifetimes), move("broken_off"), move("blank")),
    _either(state, job_result, summary, move("ask_approval"), approve, referenced_round),
)
_round = st.one_of(
    st.tuples(calls, all_results),
    st.tuples(move("read"), move("file", _output_sizes, mostly)),
    st.tuples(calls, all_results) | st.tuples(move("tool_search"), move("found_tool")),
)
_rounds = st.lists(_round, max_size=3).map(lambda rounds: [m for r in rounds for m in r])
tasks = st.tuples(_user, _rounds, _answer).map(lambda task: [task[0], *task[1], task[2]])
late_results = move("results", st.integers(0, 2), _output_sizes, st.just(True), seldom, _few_lifetimes, _few_images)
_interruptions = st.tuples(calls, _user, any_move, late_results).map(list)
batches = st.one_of(
    st.lists(any_move, max_size=5), st.tuples(calls, any_move, any_move).map(list), _interruptions, tasks
)
text_commands = st.tuples(_answer, _user).map(list)
