import pytest

from dreamd_server.memory.mentions import names_in
from dreamd_server.memory.parts.folding import folded
from tests.chat import answer, user
from tests.memory.history import History, filler, memory_of, section, tool


def identifiers(*messages):
    return section(memory_of([user("Go."), *messages]), "identifiers")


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


def test_files_are_told_apart_by_what_was_done_to_them():
    text = identifiers(
        *tool("read_file", "def load_rows(): ...\nMAX_ROWS = row_limit", path="/srv/rows.py"),
        *tool("shell", "x", cmd="sed -n 1,9p docs/setup.md"),
        *tool("editor", "ok", command="str_replace", path="/srv/app.py"),
        *tool("apply_patch", "ok", input="*** Begin Patch\n*** Add File: /srv/new.py\n+x"),
        *tool("write_file", "Error: read-only file system", path="/etc/app/locked.conf"),
        answer("I changed app.py."),
    )
    assert "edited: /srv/{app.py, new.py}\n" in text
    assert "read: /srv/rows.py, docs/setup.md\n" in text
    assert "paths: /etc/app/locked.conf\n" in text
    assert "in rows.py: MAX_ROWS load_rows row_limit\n" in text


def test_a_value_carries_its_key_and_a_later_one_follows_an_earlier():
    text = identifiers(
        *tool("get_booking", {"booking_id": "QWERTY", "card_id": "visa_9001"}, last_name="Ito"),
        *tool("pay", "ok", card_id="amex_1002"),
    )
    assert "booking_id: QWERTY (#3)" in text
    assert "card_id: visa_9001 (#3), amex_1002 (#4)" in text


def test_rows_of_json_lines_give_their_keys_but_not_a_whole_column():
    rows = "\n".join(f'{{"order_id": "ORD-{n:04}", "total": 5}}' for n in range(400))
    text = identifiers(*tool("sql", rows, query="SELECT * FROM orders"), answer("The oldest is ORD-0399."))
    assert "order_id: ORD-0399 ORD-0000" in text
    assert text.count("ORD-") < 120


def test_what_is_used_again_outlasts_what_went_by_once():
    history = History()
    for number in range(12):
        listing = " ".join(f"item_{number}_{n}" for n in range(300)) + filler(4_000)
        used = tool("run", "ok", job="nightly_rollup") if number < 4 else []
        memory = history.compact([user("Go on."), *used, *tool("list", listing), answer("Listed.")], limit=1_000)
    assert "nightly_rollup" in memory
    assert "item_11_" in memory
    assert "item_2_" not in memory


def test_identifiers_come_from_all_of_a_huge_output():
    half = "nothing to see here\n" * 200_000
    assert "needle_4471.log" in identifiers(*tool("read_log", f"{half}needle_4471.log\n{half}"))
