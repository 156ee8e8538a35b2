"""Carries out the scenario's steps with the Python client. clients/README.md has the protocol."""

import json
import sys
from dataclasses import asdict

import dreamd


class ProviderError(Exception):
    pass


ERRORS = {
    ProviderError: "providers_own",
    dreamd.InvalidInput: "invalid_input",
    dreamd.NotFound: "not_found",
    dreamd.AlreadyExists: "already_exists",
    dreamd.Conflict: "conflict",
    dreamd.WrongState: "wrong_state",
    dreamd.OverBudget: "over_budget",
}


def pick(value, *names):
    return {name: getattr(value, name) for name in names}


def of_hit(hit):
    fields = pick(hit, "session_id", "sequence", "role", "snippet", "branch", "exact")
    return fields | {"has_time": hit.create_time is not None}


def of_context(context):
    return pick(context, "sequences", "kinds", "last_sequence", "system") | {
        "messages": [json.dumps(message) for message in context.messages],
        "context_tokens": context.usage.context_tokens,
    }


def of_info(info):
    return pick(info, "format", "last_sequence", "labels", "policy", "memory", "calls", "pins") | {
        "notes": list(map(asdict, info.notes))
    }


def of_call(call):
    fields = asdict(call)
    fields["has_time"] = fields.pop("create_time") is not None
    return fields


def of_checkpoints(checkpoints):
    return {"checkpoints": [pick(each, "name", "state", "first_sequence", "last_sequence") for each in checkpoints]}


def carry_out(client, sessions, step):
    call, session_id = step.pop("call"), step.pop("session")
    messages = [json.loads(text) for text in step.pop("messages", [])]
    step |= step.pop("policy", {})
    session = sessions.get(session_id)
    match call:
        case "open":
            sessions[session_id] = client.session(session_id, **step)
            return {}
        case "append":
            return of_context(session.append(*messages, **step))
        case "pin":
            return of_context(session.pin(step["name"], step["text"]))
        case "unpin":
            return {"existed": session.unpin(**step)}
        case "note":
            return asdict(session.note(**step))
        case "fork":
            new_id = step.pop("name")
            sessions[new_id] = session.fork(new_id, **step)
            return {}
        case "redact":
            return asdict(session.redact(**step))
        case "redact_sessions":
            return {"removals": list(map(asdict, client.redact(**step)))}
        case "delete_sessions":
            return {"removals": list(map(asdict, client.delete(**step)))}
        case "sync":
            return of_context(session.sync(zip(step["keys"], messages, strict=True)))
        case "context":
            return of_context(session.context(**step))
        case "shorten":
            return of_context(session.shorten(ProviderError(step["text"])))
        case "calls":
            return {"calls": [of_call(each) for each in session.calls(**step)]}
        case "context_at":
            past = session.context_at(**step)
            return of_context(past) | {"call": of_call(past.call), "is_exact": past.is_exact}
        case "rewind":
            return {"last_sequence": session.rewind(**step)}
        case "branches":
            return {
                "branches": [pick(each, "branch", "first_sequence", "last_sequence") for each in session.branches()]
            }
        case "compact":
            return of_checkpoints(session.compact())
        case "checkpoints":
            return of_checkpoints(session.checkpoints())
        case "info":
            return of_info(session.info())
        case "update":
            return of_info(session.update(**step))
        case "log":
            log = list(session.log(**step))
            return {
                "messages": [json.dumps(each.message) for each in log],
                "sequences": [e.sequence for e in log],
                "has_times": all(each.create_time for each in log),
            }
        case "search":
            return {"hits": list(map(of_hit, session.search(**step)))}
        case "search_sessions":
            hits = client.search(**step)
            return {"hits": list(map(of_hit, hits))} | pick(hits, "searched_sessions", "is_partial")
        case "recall":
            return {"text": session.recall(**step)}
        case "recall_tool":
            return {"tool": dreamd.recall_tool(**step)}
        case "sessions":
            return {"session_ids": [info.session_id for info in client.sessions(**step)]}
        case "watch":
            return pick(next(session.watch()), "last_sequence")
        case "reimport":
            lines = list(session.export_lines())
            session.delete()
            return pick(client.import_lines(lines), "created", "last_sequence")
        case "delete":
            return {"existed": session.delete()}
    raise ValueError(f"unknown call {call}")


def main():
    sessions = {}
    with dreamd.Client() as client:
        for line in sys.stdin:
            try:
                answer = carry_out(client, sessions, json.loads(line))
            except tuple(ERRORS) as error:
                answer = {"error": ERRORS[type(error)]}
                if getattr(error, "rewind_to", None) is not None:
                    answer["rewind_to"] = error.rewind_to
            print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
