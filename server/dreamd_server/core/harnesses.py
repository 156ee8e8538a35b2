"""What agent harnesses write into a conversation, as data: their tags, wordings and tool names.

To teach dreamd another harness, add to these. What matches none of them is judged by its shape, in `memory/facts`.
"""

import re
from enum import Enum, auto


def _any(*patterns: str, flags: int = re.I) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), flags)


class Use(Enum):
    """What a block of text in a user's, system's or developer's message is for."""

    OWN_WORDS = auto()
    INSTRUCTION = auto()
    REMINDER = auto()  # may be an instruction, the user's words or routine: its wording tells
    ROUTINE = auto()
    DATE = auto()
    OUTPUT = auto()  # of a tool, or of a command that the user ran
    ATTACHMENT = auto()


# Whole names, in lower case and with `_` between words. Users write tags too: <system_requirements> is theirs.
TAGS = {
    Use.OWN_WORDS: _any(
        "user_?(?:query|request|message|input|interjection|steer(?:ing)?)|task|feedback|answer|command_args"
    ),
    Use.INSTRUCTION: _any(
        "(?:user|custom|explicit|project|repo|repository|workspace|agents?|permissions|skills|apps|plugins)"
        "_(?:instructions|rules|guidelines|conventions)",
        "always_applied_workspace_rules|(?:available|agent|manually_attached|loaded)_skills?|skill(?:_content)?",
        "env|environment(?:_context|_info)?|(?:user|workspace|extra)_info|(?:session|app|project)_context",
        r"\w{1,30}_mode|mode_notice|multi_agent_role|(?:user_prompt_submit|session_start)_hook",
    ),
    Use.REMINDER: _any("system(?:_(?:reminder|notification|message|warning))?"),
    Use.ROUTINE: _any(
        r"environment_details|ide_\w+|local_command_caveat|command_(?:message|sessions)|turn_aborted|total_tokens",
        "additional_(?:data|metadata)|opened_files?|current_open_file|open_and_recently_viewed_files|git_status",
        "editorcontext|reminderinstructions|post_tool_use_hook|info_msg",
    ),
    Use.DATE: _any("(?:current_)?(?:date|time|datetime|date_time)|timestamp|sent_at"),
    Use.OUTPUT: _any(
        "(?:local_command|bash|command)_(?:stdout|stderr)|user_shell_command|(?:task|bash|subagent)_notification",
        "(?:tool|function)_(?:results?|response|output|use_error)|observation",
    ),
    Use.ATTACHMENT: _any("attached_files|attachments?|file_contents?"),
}
# With one of these in it, every other tagged block of a message is the harness's.
FRAMES_THE_REQUEST = _any("user_?(?:query|request)")
# The user typed these to the harness, not to the model.
TYPED_COMMAND_TAGS = _any("command_name|bash_input")
OWN_COMMANDS = _any("/(?:exit|quit|ide|compact|clear|model|context|cost|status|resume|login|config|mcp|help)")

# How a text without tags begins, in the user's turn.
OPENINGS = {
    Use.INSTRUCTION: _any(
        r"#{0,3} ?[\w.-]{1,30}\.md instructions\b|Base directory for this skill:|\[IMPORTANT: The user has invoked the",
        r"(?:Contents of|Instructions from:|-{3} Context from:) [^\n]{0,300}(?:(?-i:[A-Z]{4,}[\w.]{0,9}\.md)|rules)",
    ),
    Use.ROUTINE: _any(
        r"Tool loaded\.\s*\Z|\[Request interrupted[^\]\n]{0,40}\]\s*\Z|Caveat: The messages below",
        r"\[ERROR\] You did not use a tool|\[SYSTEM NOTIFICATION|\[TASK RESUMPTION\]|\[System note:",
        r"Now proceed and carry out this plan\.\s*\Z|The user provided the following feedback:\s*\Z",
    ),
    # Only after a reply of the assistant's.
    Use.OUTPUT: _any(
        r"\[\w{1,40}(?: for [^\n]{1,600})?\] Result:|Observation:|Call id: \S+\n|EXECUTION RESULT of \[",
        r"(?:Beobachtung|Observación|Observação|Osservazione|Наблюдение|观察|観察) ?[:：]|exitcode: \d|<tool_response>",
        r"<returncode>|(?:Tool|Function|Command|Execution) (?:result|output|response|logs)s?(?: of \S{1,40})?:",
        r"Commands? not executed\. The user rejected",
    ),
}
INTERRUPTION = re.compile(r"^\[Request interrupted[^\]\n]{0,40}\]$", re.M)

# Where instructions come from. A newer text from the same source replaces the older.
RULES_FILE = re.compile(
    r"^(?:(?:Contents of|Instructions from:|--- Context from:) (?P<path>[^\n]{1,300}?)"
    r"(?: \([^\n]{0,200}\))?(?::| ---)?$"
    r"|#{0,3} ?(?P<file>[\w.-]{1,30}\.md instructions(?: for [^\n]{1,300})?)$)",
    re.M,
)
RULES_FILE_NAME = _any(r"\b(?-i:AGENTS?|CLAUDE|GEMINI|QWEN|CONVENTIONS|RULES)(?:\.\w{1,9})?\.md\b|\.\w{1,12}rules\b")
SKILL_NAME = _any(
    r"Base directory for this skill: (\S{1,300})|<name>([^<\n]{1,100})</name>",
    r"<skill\w{0,9} name=\"([^\"\n]{1,100})\"|has invoked the \"([^\"\n]{1,100})\"",
)
SKILL_FILE = "SKILL.md"
SOURCES = {
    "environment": _any(r"^#{1,3} Environment\b|^(?:Primary w|W)orking directory\b", flags=re.M),
    "skills": _any(r"^[^\n]{0,40}\b(?:skills are available|available skills)\b", flags=re.I | re.M),
    "mode": _any(
        r"^[^\n\t]{0,60}\b(?:switched|changed|exited|entered|left|leaving|entering|(?:now|back|are) in)\b"
        r"[^\n.]{0,24} mode\b",
        r"^[^\n\t.]{0,30}\bmode (?:is|has|still|ended|on|off|active)\b|^#{1,3} [\w ]{1,20} mode\b|^mode: ",
        flags=re.I | re.M,
    ),
    "date": _any(r"^(?:The date has changed\. )?Today's date is\b", flags=re.M),
    "attribution": _any(r"^Attribution for git commits", flags=re.M),
}
ROUTINE_WORDING = _any(
    r"(?:hasn|haven)['’]t (?:been used|heard from you)|gentle reminder|todo list is (?:currently )?empty",
    r"Whenever you read a file|changed on disk since|was modified, either by|SYSTEM NOTIFICATION",
    r"\btokens? (?:left|usage)|The user (?:opened|selected) the (?:file|lines)",
)

# Words that a harness passes on as the user's. Each pattern's one group holds them.
_UNTIL_ITS_OWN_WORDS = r"(?=\n\n(?:IMPORTANT: |This is how |Please address |Note: The user|The plan is stored)|\Z)"
STEERING = _any(
    rf"(?i:\A[^\n:\[]{{0,60}}\b(?:user (?:has )?(?:sent|typed|wrote|said|says|added)|message from (?:the )?user))"
    rf"[^\n:]{{0,80}}:\s*(.+?){_UNTIL_ITS_OWN_WORDS}",
    r"(?i:\[(?:User message|(?:New m|M)essage from (?:the )?user))[^\]\n]{0,60}\]:?\s*(.+)",
    r"\[OUT-OF-BAND USER MESSAGE[^\]]{0,400}\]\s*(.+?)\s*(?:\[/OUT-OF-BAND[^\]]{0,40}\]|\Z)",
    r"User (?:steering update|hints?):\s*(?:<user_input>)?(.+?)(?:</user_input>|\Z)",
    flags=re.S,
)
FEEDBACK = _any(
    r"<(?:feedback|answer|user_message)>\s*(.+?)\s*</(?:feedback|answer|user_message)>",
    r"(?:\buser (?:said(?: no)?|says|responded|replied|wrote)|\bfeedback|\bfollowing message|\bwith reason"
    rf"|\bReason(?: given)?|^Action rejected):\s*+(?!<feedback>)(.+?){_UNTIL_ITS_OWN_WORDS}",
    flags=re.S | re.I,
)
ANSWER_KEY = _any("user_(?:response|answer|reply)")
FEEDBACK_KEY = _any(ANSWER_KEY.pattern, "feedback|reason|comment")
ANSWER_PREAMBLE = _any(
    r"\A(?:(?:The )?User (?:has )?(?:answered|responded|provided the following answers)[^:\n]{0,30}"
    r"|Your questions have been answered|User questions responses):\s*",
    r"\.? You can now continue with (?:the user's|these) answers in mind\.\s*\Z",
)
NO_ANSWER = _any(r"user (?:did not answer|dismissed)")

# How a result begins when the call was not allowed to run. The call itself is the subject, not what it acts on.
_PERSON = r"(?:the |a )?(?:user|human|operator|reviewer|approver)"
_CALL = (
    r"(?:the |this |that |your )?(?:specific )?(?:tool(?: (?:use|call|execution))?|call|action|exec(?: command)?"
    r"|execution|operation|command|patch|edit|change|request|plan(?: execution)?|permission)"
)
_STOPPED = r"(?:denied|rejected|declined|refused|cancell?ed|aborted|blocked|dismissed)"
REFUSAL_BY_A_PERSON = _any(
    rf"{_PERSON} (?:(?:doesn['’]t|does not) want to (?:proceed|take)|chose to skip)",
    rf"{_PERSON}(?: has)? (?:{_STOPPED}|(?:did not|didn['’]t) (?:allow|approve|permit|confirm))"
    rf"(?:[.:,;!]|\s*\Z| (?:{_CALL}|to run|it|this)\b)",
    rf"(?:{_CALL} (?:was |is |has been )?)?(?:{_STOPPED}|not approved) by {_PERSON}",
    r"Action rejected:|\[Operation Cancelled\]|Commands? not executed\. The user rejected",
    r"The agent proposed a plan that was rejected|(?:\w+ ){0,3}not (?:run|executed|written|applied)\b.{0,30}\buser\b",
)
REFUSAL = _any(
    REFUSAL_BY_A_PERSON.pattern,
    rf"(?!permission denied){_CALL} (?:was |is |has been )?(?:denied|rejected|declined|not approved)(?! by)",
    rf"{_CALL} (?:was )?blocked by (?:the |a )?(?:policy|hook)|The user has specified a rule which prevents",
    r"execution-denied|approval request failed|Skipped due to queued user message",
)
# In a result that is flagged as an error, these count wherever they stand in its first line.
REFUSAL_IN_AN_ERROR = _any(
    r"(?:needs|requires) approval|haven['’]t granted it|Permission (?:to use|for this) .{0,200}denied",
    r"while in plan mode|rejected by user|approval request failed",
)
AHEAD_OF_A_REFUSAL = re.compile(r"(?:<\w{1,20}>|(?:Error|BLOCKED|Tool error): ){0,2}", re.I)
REFUSALS_OWN_WORDS = _any(
    r"The tool use was rejected \(eg\.|DO NOT attempt|Remaining in plan mode",
    r"Here are some of the relevant rules|The path is inside",
)
APPROVAL = _any(
    r"(?:the )?user (?:has )?approved|(?:the |your )?(?:plan )?(?:was |is )?(?:approved|accepted)(?![:=\w])"
)
# All that is taken from a change of mode which stands behind a tool's result, where anyone could have written it.
MODE_NOTICE = _any(r"Plan mode is active\.|You have exited plan mode\.|mode has changed from plan to build\.")
APPROVED_PLAN = re.compile(r"^## Approved Plan[^\n]{0,30}\n", re.M)

# A result that only refers to an earlier one, in lower case.
POINTS_TO_EARLIER_RESULT = re.compile(
    r"(?:unchanged|(?:not|n't) (?:been )?(?:changed|modified)|no changes?) (?:since|from) (?:[\w']+ ){0,4}?"
    r"(?:read|view|fetch)(?:ed|ing)?\b"
    r"|(?:same as|identical to|refer to|use) (?:the |that |your )?(?:earlier|previous|prior) (?:[\w-]+ ){0,2}?"
    r"(?:tool_)?(?:result|output|read)\b"
    r"|(?:file|content)[ _]unchanged|duplicate (?:call|read)|same (?:result|output|content) as"
    r"|already (?:been )?(?:read|loaded|shown) (?:\w+ ){0,2}?(?:above|earlier|in (?:this |the |your )?con(?:text|vers))"
)

# Headers that tell one caller's conversation from another's with the same messages. The first that is sent counts.
SESSION_HEADERS = ("x-claude-code-session-id", "thread-id", "x-session-id", "session-id", "session_id")
AGENT_HEADER = "x-claude-code-agent-id"  # sub-agents share their parent's session header
# What a harness puts in the place of an old output, to save room itself.
BLANKED_OUTPUT = _any(
    r"[\[(<](?:old |previous )?(?:tool )?(?:result|output|response)(?: content)?(?: was)? "
    r"(?:cleared|removed|omitted|pruned|elided)[^\n\])>]{0,100}[\])>]",
    r"\[cleared\]|Old environment output: \(\d+ lines omitted\)|<MASKED>",
)
AHEAD_OF_ANY_RESULT = "OBSERVATION:\n"
# What a harness puts ahead of a command's own output.
COMMAND_HEADER = re.compile(
    r"(?:(?:Chunk ID:|Wall time|Process (?:exited|running)|Original token count:|Exit code|Total output lines:"
    r"|Script (?:completed|failed|running|error:)|Output:|Command executed\.)[^\n]{0,80}(?:\n+|\Z)){1,9}"
)
EXIT_CODE = _any(
    r"\bexit(?:ed with)?[ _](?:code|status)\W{1,3}(-?\d{1,3})\b",
    r"<returncode>(-?\d{1,3})<|\Aexitcode: (\d{1,3})",
)
STILL_RUNNING = _any(
    r"\b(?:running|started|launched|submitted|moved)\b[^\n]{0,40}?\b(?:ID|PID|session|job|handle)\b(?: ID)?[ :=#]{1,3}"
    r"(?=[\w.-]{0,60}[\d_-]|[a-z]{7,10}\. Output)([\w-]{1,80})",
)
JOB_NOTICE = re.compile(
    r"<(?:task|shell|agent)-id>(?P<handle>[\w-]{1,80})<.{0,1500}?<status>(?P<status>\w{1,20})<", re.S
)


class Tool(Enum):
    QUESTION = auto()
    PLAN = auto()
    TODO = auto()
    SKILL = auto()
    SUBAGENT = auto()
    ANSWER = auto()  # the assistant's answer is its argument
    THOUGHT = auto()
    POLL = auto()  # looks at a running job, or ends it
    BOOKKEEPING = auto()


# Whole names, as lower-case words with a space between.
TOOLS = {
    Tool.QUESTION: _any(
        r"(?:\w+ )?ask (?:the )?(?:user|human|customer|followup|clarifying)(?: \w+){0,2}|(?:\w+ )?ask questions?",
        r"question|clarify|human|(?:(?:request|get|prompt|wait for) )?(?:user|human) (?:input|confirmation)",
        r"(?:get|request|ask for) clarification|(?:prompt|query|confirm with|check with) (?:the )?(?:user|human)",
    ),
    Tool.PLAN: _any("exit plan mode|(?:submit|propose|present) plan"),
    Tool.TODO: _any(
        r"(?:\w+ )?todo ?write|(?:write|update|manage|set) todos?(?: list)?|update plan|task (?:create|update)"
    ),
    Tool.SKILL: _any("(?:(?:load|use|activate|invoke) )?skill(?: view)?"),
    Tool.SUBAGENT: _any(
        r"(?:new |delegate )?task|delegate|(?:(?!get|list|create|update|delete|add|set)\w+ )?(?:sub ?)?agent"
    ),
    Tool.ANSWER: _any("attempt completion|final answer|plan mode respond|finish"),
    Tool.THOUGHT: _any("think"),
    Tool.POLL: _any(
        r"write stdin|wait|poll|process|(?:bash|task|shell|get terminal) output|kill (?:bash|shell)|task stop"
    ),
    Tool.BOOKKEEPING: _any("sleep|todo ?read|read todos|task (?:list|get)|tool search(?: call)?|enter plan mode"),
}
# A name alone is not enough, since `update_plan` may change a subscription. One of these must be among the arguments.
ARGUMENTS = {
    Tool.PLAN: _any("plan|markdown|content|allowedPrompts|plan_?(?:file)?_?path"),
    Tool.ANSWER: _any("result|response|answer|message|summary"),
    Tool.THOUGHT: _any("thoughts?"),
    Tool.POLL: _any("(?:(?:session|shell|bash|task|cell|job|agent|terminal|process)_?)?ids?|pid|handle"),
}
TODO_TEXT_KEYS = ("content", "step", "title", "subject", "description", "text", "task")
TODO_OPEN = _any("pending|todo|open|not.started|in.progress|active|doing|blocked")
TODO_CLOSED = _any("completed?|done|finished|cancell?ed|deleted|skipped")
# A script that calls the real tools: `await tools.exec_command({...})`.
SCRIPTED_CALL = re.compile(r"\btools\.(\w{1,64})\(\s*")
