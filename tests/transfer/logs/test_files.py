import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dreamd_server.errors import InvalidInput
from dreamd_server.transfer import files
from tests.transfer.logs.writers import ClaudeLog, CodexLog, PiLog, read, stories, write


def small_logs():
    claude, codex, pi = ClaudeLog(), CodexLog(), PiLog("anthropic-messages")
    claude.user("hi")
    claude.reply("héllo")
    codex.task("hi", "héllo")
    pi.say("user", "hi")
    pi.reply("héllo")
    return [claude.rows, codex.rows, pi.rows]


@pytest.fixture(params=range(3), ids=["claude-code", "codex", "pi"])
def path(request, tmp_path):
    return write(tmp_path / "log.jsonl", small_logs()[request.param])


def test_cut_off_last_line_is_left_out_with_a_remark(path):
    lines, remarks = path.read_bytes().count(b"\n"), []
    path.write_bytes(path.read_bytes() + b'{"type": "user", "text": "\xc3')
    assert stories(*read(path, remarks)) == [["hi", "héllo"]]
    assert remarks == [f"{path}, line {lines + 1}: is cut off, and was left out"]


def test_damaged_line_before_the_last_is_an_error(path):
    first, rest = path.read_text().split("\n", 1)
    path.write_text(f'{first}\n{{"type": "us\n{rest}')
    with pytest.raises(InvalidInput, match=r"log\.jsonl, line 2: is not valid JSON"):
        read(path)


def test_byte_order_mark_blank_lines_and_half_a_surrogate_pair_are_taken(path):
    path.write_text("\ufeff" + path.read_text().replace("\n", "\r\n\r\n").replace('"hi"', r'"hi\ud83d"'))
    assert stories(*read(path)) == [["hi\ud83d", "héllo"]]


@pytest.mark.parametrize(
    ("rows", "error"),
    [
        ([{"type": "turn.started"}, {"type": "item.completed", "item": {}}], "line 1: is no transcript, and no log"),
        ([{"type": "summary", "leafUuid": "a"}], "holds no messages"),
        ([{"type": "user", "sessionId": "s", "uuid": "a", "message": 3}], "line 1: is not as that tool writes it"),
        ([{"type": "session", "version": 9, "id": "p", "timestamp": ""}], "is version 9 of pi's log"),
    ],
)
def test_file_that_is_not_understood_is_named_with_the_cause(tmp_path, rows, error):
    with pytest.raises(InvalidInput, match=rf"odd\.jsonl.*{error}"):
        read(write(tmp_path / "odd.jsonl", rows))


def test_folder_is_searched_past_the_tools_other_files(tmp_path):
    write(tmp_path / "projects/app/c1.jsonl", small_logs()[0])
    write(tmp_path / "projects/app/c1/tool-results/big.json", [{"role": "robot"}])
    write(tmp_path / "projects/app/c1/subagents/agent-a.meta.json", [{"agentType": "Explore"}])
    write(tmp_path / "projects/app/empty.jsonl", [])
    write(tmp_path / "plugins/example.jsonl", [{"a": 1}])
    write(tmp_path / "history.jsonl", [{"display": "hi", "sessionId": "c1"}])
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as database:
        database.execute("CREATE TABLE threads (id)")
    assert [each.id for each in read(tmp_path)] == ["c1"]
    assert files.find([tmp_path]).passed_over == 4
    assert "not OpenCode's" in files.find([tmp_path / "state.sqlite"]).errors[0]


def test_unknown_lines_in_a_folder_are_an_error(tmp_path):
    write(tmp_path / "odd.jsonl", [{"a": 1}])
    with pytest.raises(InvalidInput, match=r"odd\.jsonl"):
        read(tmp_path)


def test_folder_without_conversations_is_an_error(tmp_path):
    assert files.find([tmp_path]).errors == [f"{tmp_path}: holds no log, export or transcript"]


def holders(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from holders(child)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.integers(0, 2), st.data(), st.sampled_from([None, -1, 1e300, True, "", "user", [], [{}], {}]))
def test_a_value_of_another_type_gives_messages_or_a_named_error(tmp_path_factory, tool, data, value):
    rows = json.loads(json.dumps(small_logs()[tool]))
    places = list(holders(rows))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = value
    path = write(tmp_path_factory.getbasetemp() / "changed.jsonl", rows)
    try:
        outcome = next(read(path)[0].stories())
    except InvalidInput as error:
        outcome = str(error).startswith(str(path))
    assert outcome
