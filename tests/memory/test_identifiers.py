import pytest

from dreamd_server.memory.facts.names import names_in
from dreamd_server.memory.parts.folding import folded
from tests.chat import answer, user
from tests.memory.history import History, filler, part_of, section, tool


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("see src/app.py:12:7, then (lib/db_pool.go).", ["src/app.py", "lib/db_pool.go"]),
        ("--- a/src/app.py\n+++ b/src/app.py", ["src/app.py"]),
        ("Open <https://example.org/a?b=1&c=2>.", ["https://example.org/a?b=1&c=2"]),
        ("ticket OPS-412 for kim@example.org", ["OPS-412", "kim@example.org"]),
        ("call store.openLog() in ~/work/.env.local", ["store.openLog", "~/work/.env.local"]),
        ("設定はconfig/app.yamlにあります", ["config/app.yaml"]),
        ("server.py를 고쳐줘", ["server.py"]),
        ("файл отчёты/май.xlsx", ["отчёты/май.xlsx"]),
        ("a well-known input/output limit of 250ms, e.g. on 2031-04-05", []),
    ],
)
def test_identifiers_are_found_exactly(text, names):
    assert names_in(text) == names


def test_a_shared_folder_is_written_once():
    paths = ["/srv/app/main.py", "/srv/app/db/pool.py", "/srv/app/db/rows.py", "README.md"]
    assert folded(paths) == "/srv/app/{db/{pool.py, rows.py}, main.py}, README.md"


def test_names_that_the_rest_of_the_memory_shows_are_not_repeated():
    source = "def load_rows(): ...\nMAX_ROWS = 5"
    text = part_of("identifiers", *tool("read_file", source, path="/srv/app/rows.py"), answer("Use MAX_ROWS."))
    assert "paths: /srv/app/rows.py\n" in text
    assert "names: load_rows\n" in text


def test_the_shape_of_each_tools_calls_is_kept():
    text = part_of("identifiers", *tool("book", "ok", guests=[{"name": "Ito"}], night="Friday"))
    assert "tools used: book(night name)" in text


def test_rows_of_json_lines_give_their_keys_but_not_a_whole_column():
    rows = "\n".join(f'{{"order_id": "ORD-{n:04}", "total": 5}}' for n in range(400))
    text = part_of("identifiers", *tool("sql", rows, query="SELECT * FROM orders"))
    assert "order_id: ORD-" in text
    assert text.count("ORD-") <= 40


def test_what_the_agent_named_outlasts_what_went_by_and_takes_a_small_share():
    history = History()
    for number in range(12):
        listing = " ".join(f"item_{number}_{n}" for n in range(300)) + filler(4_000)
        used = tool("grep", "", pattern="nightly_rollup") if number < 4 else []
        reply = answer(" ".join(f"Finding {filler(n + number)[-40:]} number {n}." for n in range(40)))
        memory = history.compact([user("Go on."), *used, *tool("shell", listing, command="ls"), reply], limit=3_000)
    assert "nightly_rollup" in memory
    assert "item_11_" in memory
    assert "item_2_" not in memory
    assert history.tokenizer.count(section(memory, "identifiers")) < 500
