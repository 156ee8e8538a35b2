import pytest

from tests.chat import answer, user
from tests.memory.history import History, filler, memory_of, part_of, section, tool

PLAN = "# Move the tax rules\n\n1. Add a shim at the old path.\n2. Backfill in batches."


def state_after(*segments):
    history = History()
    return section([history.compact(segment) for segment in segments][-1], "state_now")


def test_work_is_under_way_until_it_is_answered():
    assert "Still under way as of #5: what the user asked at #3." in state_after(
        [user("Add a cache."), answer("It is in.")], [user("Add a queue."), *tool("ls", "")]
    )
    assert state_after([user("Add a queue."), *tool("ls", "")], [answer("It is in.")]) == ""


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("TodoWrite", lambda items: {"todos": [{"content": text, "status": status} for text, status in items]}),
        ("update_plan", lambda items: {"plan": [{"step": text, "status": status} for text, status in items]}),
        ("track_steps", lambda items: {"items": [{"title": text, "status": status} for text, status in items]}),
        ("update_todo_list", lambda items: {"todos": "\n".join(f"[{' x'[s != 'pending']}] {t}" for t, s in items)}),
    ],
)
def test_a_todo_list_replaces_the_one_before(name, listed):
    state = state_after(
        tool(name, "ok", **listed([("Cap pages", "pending"), ("Drop fax", "pending")])),
        tool(name, "ok", **listed([("Cap pages", "done"), ("Write notes", "pending")])),
    )
    assert "#3 Todo list: [done] Cap pages; [pending] Write notes\n" in state
    assert "Drop fax" not in state


def test_todo_items_that_are_made_and_changed_one_by_one_add_up():
    state = state_after(
        [
            *tool("TaskCreate", "Task #1 created", subject="Cap pages"),
            *tool("TaskCreate", "Task #2 created", subject="Ship"),
        ],
        tool("TaskUpdate", "Updated", taskId="1", status="completed"),
    )
    assert "[completed] Cap pages (id 1); [pending] Ship (id 2)" in state


def test_records_that_have_a_status_are_no_todo_list():
    state = state_after(tool("update_orders", "ok", orders=[{"title": "Lamp", "status": "pending"}]))
    assert "#1 update_orders(orders{title=Lamp, status=pending})" in state


def test_an_accepted_plan_stands_and_a_refused_one_does_not():
    accepted = memory_of([user("Plan."), *tool("ExitPlanMode", "User has approved your plan.", plan=PLAN)])
    refused = memory_of([user("Plan."), *tool("ExitPlanMode", "The user rejected the plan.", plan=PLAN)])
    assert "which the user accepted: Move the tax rules; 1. Add a shim at the old path. 2. Backfill" in accepted
    assert "#2 refused, so not run: ExitPlanMode(plan=# Move the tax" in section(refused, "notes")
    assert "plan" not in section(refused, "state_now")


@pytest.mark.parametrize(
    ("started", "ended"),
    [
        ("Process running with session ID 4821\nOutput:\n", tool("write_stdin", "Process exited with code 1", id=4821)),
        (
            "Command running in background with ID: 4821.",
            [user("<task-notification>\n<task-id>4821</task-id>\n<status>failed</status>\n</task-notification>")],
        ),
        ({"job_id": "4821", "status": "queued"}, tool("get_job", {"status": "failed"}, job="4821")),
    ],
)
def test_a_job_runs_with_its_handle_until_its_end_is_seen(started, ended):
    history = History()
    history.compact(tool("shell", started, command="python reindex.py"))
    memory = history.compact(tool("write_stdin", "Process running with session ID 4821", id=4821))
    assert "#1 still running when last seen, with the handle 4821: $ python reindex.py\n" in memory
    memory = history.compact(ended)
    assert "still running" not in memory
    assert "#5 failed: $ python reindex.py (from #1; it has ended)" in memory


def test_a_job_that_was_killed_no_longer_runs():
    started = tool("Bash", "Command running in background with ID: b7x2.", command="npm run dev")
    assert "running" not in state_after(started, tool("KillShell", "Killed", shell_id="b7x2"))


def test_changed_files_say_what_they_gained_and_lost():
    patch = "*** Begin Patch\n*** Add File: /srv/new.py\n+def fresh(): ...\n*** Delete File: /srv/old.py\n*** End Patch"
    state = state_after(
        tool(
            "editor", "Edited.", command="str_replace", path="/srv/app.py", old_str="def slow():", new_str="def fast():"
        ),
        tool("apply_patch", "Success.", input=patch),
    )
    assert "Changed in /srv/: app.py (#1, added fast, removed slow); new.py (#3, added fresh); old.py (deleted" in state


def test_an_editor_that_only_views_changes_nothing():
    assert state_after(tool("str_replace_editor", "OBSERVATION:\nFile created", command="view", path="/a.py")) == ""


def test_a_check_shows_its_latest_outcome_and_whether_edits_followed():
    history = History()
    history.compact(tool("bash", "Exit code 1\n2 failed", command="make lint 2>&1 | tail -5"))
    memory = history.compact(tool("bash", "0 issues", command="make fmt && make lint"))
    assert section(memory, "state_now").endswith(':\n#3 (last run) $ make fmt && make lint → "0 issues"\n')
    assert '#1 failed: $ make lint → exit 1 "2 failed"' in section(memory, "notes")
    assert "#3 (last run, before later edits)" in history.compact(tool("write_file", "Written.", path="a.py"))


@pytest.mark.parametrize(
    "use",
    [
        tool("open_ticket", "It is filed.", title="Slow export"),
        tool("get_or_create_user", {"ok": True}, name="Kit"),
        tool("enviar_correo", "Enviado", para="kit@example.org"),
        tool("sql", {"changed": 3}, query="UPDATE orders SET paid = 1"),
        tool("create_todo", {"ok": True}, title="Rent"),
        *(
            tool("shell", "", command=command)
            for command in (
                "ls && rm -rf build",
                "echo on > flag",
                "./deploy.sh test",
                "cat schema.sql | psql prod",
                "git branch --delete old",
                "git -C /srv worktree add ../caps",
                "curl -X POST https://example.org/hooks",
            )
        ),
    ],
)
def test_a_call_that_may_have_had_an_effect_is_among_those_not_to_repeat(use):
    assert "\n#2 " in part_of("state_now", *use)


@pytest.mark.parametrize(
    "command", ["cd src && grep -n 'a|b > c' app.py 2>/dev/null | head; ls", "git show-ref", "curl https://example.org"]
)
def test_a_command_that_only_reads_is_not(command):
    assert "#2" not in part_of("state_now", *tool("shell", "", command=command), answer("Done."))


def test_hundreds_of_like_actions_are_all_kept_and_one_that_went_otherwise_stands_apart():
    people = [f"{first}.{last}@example.org" for first in dir(str)[-20:] for last in dir(list)[-11:]]
    history = History()
    for start in range(0, len(people), 20):
        sent = [
            message
            for to in people[start : start + 20]
            for message in tool(
                "send_email", "Bounced" if to == people[7] else f"Sent to {to}", body=f"Dear {to} {filler(40)}", to=to
            )
        ]
        memory = history.compact(sent)
    bounced, others = (line for line in memory.split("\n") if "send_email(body=" in line)
    assert "The same call 218 more times since #1, with to: " in others
    assert [to for to in people if to not in others] == [people[7]]
    assert bounced.endswith(f'to={people[7]}) → "Bounced"')


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("update_plan", {"customer": "C1", "plan": "premium"}),
        ("asana__task_create", {"subject": "Rent"}),
        ("process", {"refund": "R1"}),
        ("finish", {"order": "W1"}),
        ("create_tasks", {"tasks": [{"title": "Rent", "status": "open"}]}),
    ],
)
def test_a_tool_that_only_has_a_harness_tools_name_is_an_action_and_leaves_the_todo_list(name, arguments):
    state = state_after(
        tool("TodoWrite", "ok", todos=[{"content": "Ship", "status": "offen"}]), tool(name, "ok", **arguments)
    )
    assert "#1 Todo list: [offen] Ship\n" in state
    assert f"#3 {name}(" in state


@pytest.mark.parametrize(
    ("later", "has_ended"),
    [
        (tool("get_job", {"job": {"status": "completed"}}, job="j1"), True),
        (tool("job_status", "Job j1 finished successfully.", job="j1"), True),
        (tool("job_status", "Job j1 has not finished.", job="j1"), False),
        (tool("add_note", {"status": "ok"}, job="j1"), False),
        (tool("poll", "Error: rate limited", job_id="j1"), False),
    ],
)
def test_only_a_report_on_the_job_itself_ends_it(later, has_ended):
    state = state_after(tool("start_export", {"job_id": "j1", "status": "queued"}), later)
    assert ("it has ended" in state, "still running" in state) == (has_ended, not has_ended)


def test_the_same_check_in_another_folder_is_another_check():
    state = state_after(
        tool("bash", "Exit code 1", command="cd api && npm test"), tool("bash", "", command="cd web && npm test")
    )
    assert "#1 (last run) failed: $ cd api && npm test" in state


def test_a_plan_with_an_unknown_verdict_quotes_it_and_leaves_the_accepted_one():
    state = state_after(
        tool("ExitPlanMode", "Plan approved.", plan=PLAN),
        tool("ExitPlanMode", "Plan approved: false", plan="Start over."),
    )
    assert "which the user accepted: Move the tax rules" in state
    assert '#3 The plan, proposed, with the result "Plan approved: false": Start over.' in state


def test_a_short_series_keeps_all_that_varies_whatever_else_its_results_hold():
    refunds = [
        message
        for number, name in enumerate(dir(str)[-6:])
        for message in tool("refund", {"status": "ok", "name": name}, order=f"W{number}", amount=number * 7)
    ]
    assert "with order | amount: W0 | 0; W1 | 7; W2 | 14; W3 | 21; W4 | 28\n" in state_after(refunds)


def test_a_plan_or_a_list_of_steps_is_known_by_its_shape():
    assert "accepted: Move the tax rules; 1. Add" in state_after(tool("request_approval", "Approved.", proposal=PLAN))
    steps = tool("planning", "Plan created", command="create", steps=["Add a shim", "Backfill"])
    assert "Todo list: [pending] Add a shim; [pending] Backfill" in state_after(steps)
