"""A memory says that something was done only on evidence."""

import pytest

from dreamd_server.formats import Format
from tests.chat import answer, user
from tests.memory.history import History, filler, memory_of, part_of, section, tool

REFUSALS = [
    "Tool execution was not approved.",
    "The tool call was denied.",
    "User rejected the tool call for `write_file` with id c1",
    "The user has declined to run this tool.",
    "[Operation Cancelled] Reason: User did not allow tool call",
    "exec command rejected by user",
    '{"error": "BLOCKED: User denied"}',
    '{"approved": false}',
]


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_refused_call_is_noted_as_not_run(refusal):
    memory = memory_of(
        [user("Go."), *tool("bash", refusal, command="dropdb old"), *tool("write_file", refusal, path="a.md")]
    )
    assert "#2 refused, so not run: $ dropdb old\n#4 refused, so not run: write_file(path=a.md)" in memory
    assert "dropdb" not in section(memory, "state_now")
    assert "relayed" not in memory


@pytest.mark.parametrize(
    "result",
    ["Der Nutzer hat abgelehnt.", "Nothing was written.", "Dry run: would have updated it", "", "Queued for review"],
)
def test_an_edit_without_evidence_is_quoted_and_not_listed_as_a_change(result):
    state = part_of("state_now", *tool("write_file", result, path="a.md"))
    assert "Changed" not in state
    assert "#2 write_file(path=a.md)" + (f' → "{result}"' if result else "\n") in state


@pytest.mark.parametrize(
    "result",
    [
        "The file /srv/error/not_found.py has been updated successfully.",
        "Edited 1 place.",
        "Successfully replaced 1 block(s) in a.py",
        '{"output": "Success. Updated the following files:\\nM a.py", "metadata": {"exit_code": 0}}',
        '{"success": true}',
    ],
)
def test_an_edit_with_evidence_is_a_change(result):
    assert "Changed: a.py (#2)" in part_of("state_now", *tool("edit_file", result, path="a.py"))


@pytest.mark.parametrize(
    ("name", "result", "noted"),
    [
        ("refund", {"error": "the card has expired"}, 'failed: refund(path=a.py) → "the card has expired"'),
        ("refund", {"ok": False}, "failed: refund(path=a.py) → ok=false"),
        ("edit_file", "Error: no match", 'failed: edit_file(path=a.py) → "Error: no match"'),
        ("apply_patch", "apply_patch verification failed: no such lines", "failed: apply_patch("),
    ],
)
def test_a_failed_call_is_noted_with_its_cause(name, result, noted):
    memory = memory_of([user("Go."), *tool(name, result, path="a.py")])
    assert f"#2 {noted}" in section(memory, "notes")
    assert "a.py" not in section(memory, "state_now")


@pytest.mark.parametrize("result", [{"error": 0, "state": "paid"}, {"error": None, "state": "paid"}, {"errors": []}])
def test_an_empty_error_is_no_failure(result):
    assert "#2 charge(amount=5)" in part_of("state_now", *tool("charge", result, amount=5))


@pytest.mark.parametrize(
    ("name", "result", "arguments"),
    [
        ("get_claim", {"claim": "C-1", "status": "rejected"}, {"id": "C-1"}),
        ("read_file", f"The user rejected the offer. {filler(200)}", {"path": "log.txt"}),
        ("shell", "Exit code 0\nThe user rejected 3 rows", {"command": "python count.py"}),
        ("read_file", f"Error handling\n{filler(200)}", {"path": "guide.md"}),
    ],
)
def test_what_a_result_describes_is_not_the_calls_own_outcome(name, result, arguments):
    notes = part_of("notes", *tool(name, result, **arguments))
    assert notes.split("\n")[2].startswith("#2 ")
    assert "refused," not in notes
    assert "failed" not in notes


def test_a_call_without_a_result_says_so():
    assert "#2 send_email(to=kit@example.org) → no result came" in part_of(
        "state_now", tool("send_email", "", to="kit@example.org")[0], user("Stop.")
    )


def test_a_flagged_error_is_a_failure_whatever_it_says():
    call = {"type": "tool_use", "id": "a", "name": "Write", "input": {"file_path": "a.py"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "File was written elsewhere", "is_error": True}
    memory = History(format=Format.ANTHROPIC).compact([user("Go."), answer([call]), user([result])])
    assert "#2 failed: Write(file_path=a.py)" in memory


@pytest.mark.parametrize(
    ("command", "output", "quoted"),
    [
        (
            "pytest -q",
            "FAILED tests/a.py::test_cents - assert 1 == 2\n{}\n=== 1 failed, 9 passed in 2s ===",
            "test_cents",
        ),
        ("go test ./...", "--- FAIL: TestCents (0.01s)\n{}\nFAIL\tshop/tax\t0.2s\nok  \tshop/cart\t0.1s", "TestCents"),
        ("cargo test", "{}\ntest tax::cents ... FAILED\ntest result: FAILED. 4 passed; 1 failed", "tax::cents"),
        ("git commit -am 'Round once'", "[caps 4f2a9c1] Round once\n{}", "[caps 4f2a9c1] Round once"),
        ("gh pr create --fill", "{}\nhttps://example.org/shop/pull/41", "pull/41"),
    ],
)
def test_a_commands_verdict_is_quoted_and_the_rest_of_its_output_is_not(command, output, quoted):
    state = part_of("state_now", *tool("bash", output.format(filler(80)), command=command))
    assert quoted in state
    assert "river" not in state


def test_a_script_that_completes_does_not_hide_its_commands_failure():
    script = 'text(await tools.exec_command({"cmd": "make deploy"}))'
    output = 'Script completed\nWall time 0.1 seconds\nOutput:\n\n{"exit_code":2,"output":"no rule\\n"}'
    call = {"type": "custom_tool_call", "call_id": "a", "name": "exec", "input": script}
    result = {"type": "custom_tool_call_output", "call_id": "a", "output": output}
    memory = History(format=Format.OPENAI_RESPONSES).compact([user("Go."), call, result])
    assert '#2 failed: $ make deploy → exit 2 "no rule"' in memory


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("cancel_order", "Order W1 cancelled by user request. A refund was issued."),
        ("cancel_order", {"status": "cancelled"}),
        ("create_expense", "It was created; it requires approval."),
        ("reject_claim", "Request rejected."),
        ("decide_claim", {"id": "A7", "status": "rejected"}),
        ("log_event", "The user cancelled checkout, which is now logged."),
    ],
)
def test_an_action_whose_result_speaks_of_refusing_was_still_made(name, result):
    assert f"#2 {name}(id=7) → " in part_of("state_now", *tool(name, result, id=7))


def test_a_long_result_with_no_known_outcome_is_quoted_from_its_start():
    state = part_of("state_now", *tool("send_email", f"Die Nachricht kam nicht an. {filler(90)}", to="kit"))
    assert 'send_email(to=kit) → "Die Nachricht kam nicht an. the river' in state
    assert state.endswith('[…]"\n')


def test_what_follows_a_refusal_is_quoted():
    notes = part_of("notes", *tool("migrate", "Permission denied by user. Use the staging database instead."))
    assert '#2 refused, so not run: migrate() → "Use the staging database instead."' in notes


@pytest.mark.parametrize(
    ("format", "reply"),
    [
        (
            Format.OPENAI_RESPONSES,
            {"type": "mcp_call", "id": "m", "name": "send", "arguments": '{"to": "kit"}', "output": "Sent"},
        ),
        (
            Format.ANTHROPIC,
            answer(
                [
                    {"type": "mcp_tool_use", "id": "m", "name": "send", "input": {"to": "kit"}},
                    {"type": "mcp_tool_result", "tool_use_id": "m", "content": [{"type": "text", "text": "Sent"}]},
                ]
            ),
        ),
    ],
)
def test_a_call_that_the_provider_made_itself_is_remembered(format, reply):
    assert '#2 send(to=kit) → "Sent"' in History(format=format).compact([user("Go."), reply])


def test_a_payment_that_a_bank_declines_was_tried():
    assert "#2 failed: charge(" in part_of(
        "notes", *tool("charge", {"status": "declined", "reason": "no funds"}, amount=5)
    )
