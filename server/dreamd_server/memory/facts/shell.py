"""What kind of thing a shell command does, as far as its words tell."""

import re

from dreamd_server.memory.facts.fact import Kind

_MOST_CHARS_READ = 4_000
_WRAPPER = re.compile(r"\A(?:\S{0,30}/)?(?:ba|z)?sh -l?c ")
_HERE_DOCUMENT = re.compile(r"(<<-? ?['\"]?(\w{1,20})['\"]?[^\n]{0,300}\n).*?(?:^\s{0,8}\2$|\Z)", re.S | re.M)
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")
_DISCARDED = re.compile(r" ?[\d&]?> ?(?:&\d|/dev/null)")
_BETWEEN_COMMANDS = re.compile(r"[|&;\n]+")
_AHEAD_OF_THE_PROGRAM = re.compile(r"\A(?:(?:\w{1,40}=\S*|sudo|env|time|timeout \S+|xargs|do|then) +){0,9}")
_FILTERS = re.compile(r" ?\| ?(?:head|tail|grep|rg|tee|cat)\b[^|&;]{0,200}")

_READING = re.compile(
    r"(?:cat|sed -n|head|tail|ls|nl|wc|find|grep|rg|pwd|echo|printf|which|sleep|cd|true|sort|uniq|cut|tr|awk|jq|tree"
    r"|stat|file|diff|date|ps|du|df|test|for|done|printenv|go (?:doc|list|env|version)|curl|wget"
    r"|git (?:-C \S+ )?(?:diff|log|show|status|blame|grep|ls-\w+|rev-\w+|show-ref|merge-base|cat-file"
    r"|remote -v|(?:worktree|stash) list|branch(?: (?:-[arv]+|--show-current))*(?: --(?:list|contains) .*)?$)"
    r"|(?:gh|glab|kubectl|docker) (?:\w+ )?(?:view|list|diff|status|get|describe|logs|ps|api))(?:\s|$)"
)
_WRITING = re.compile(
    r">| -delete| -exec| -i inplace|^sort .*-o"
    r"|^(?:curl|wget|gh api) (?:.* )?(?:-X ?(?!GET)|--(?:request|method) (?!GET)|-[dFTOo]\b|--(?:data|form|json|post))"
    r"|^gh api (?:.* )?-[fF] "
)
_ACTING = re.compile(
    r"^(?:rm|rmdir|mv|cp|ln|tee|kill|pkill|chmod|chown|scp|rsync|ssh|mail|dropdb|createdb|psql|mysql|sed -i|perl -pi)\b"
    r"|^git (?:-C \S+ )?(?:commit|push|pull|merge|rebase|reset|revert|restore|checkout|switch|cherry-pick|stash|tag"
    r"|rm|mv|clean|clone|init|worktree|am|branch (?:-[dDmMf]|--delete|\w))\b"
    r"|(?<![a-z])(?:deploy|publish|release|migrate|upload|send|restart|reboot|push|install|uninstall|apply|create|delete"
    r"|drop|destroy|merge(?!-base)|comment|start|stop|rollback|backfill|charge|refund)(?![a-z])"
)
_CHECKING = re.compile(
    r"^(?:\S+ ){0,4}?(?:\S*/)?(?:\w+[:_-])?(?:(?:py|unit|vi|c|nex)?tests?|\w{0,9}lint|(?:type)?checks?|build|vet|verify"
    r"|compile|clippy|mypy|pyright|ruff|tsc|jest|mocha|rspec|phpunit|tox|nox|flake8|ci|ty)"
    r"(?:[:_-][\w:-]*)?(?:\.sh)?(?: |$)"
)
_PAGE_FETCHER = re.compile(r"(?:^|[|&;(]\s*)(?:curl|wget|lynx|w3m|https?|gh (?:api|\w+ view))\s")
_PRINTED_FILE = re.compile(
    r"\b(?:cat|nl -ba|sed -n \S+|(?:head|tail)(?: -n)?(?: -?\d+)?) ([\w./@~-]{1,300}\.\w{1,9})\b"
)
_PRINTER = re.compile(r"(?:^|[&;]\s*)(?:cat|nl|sed -n|head|tail|less|pdftotext)\s")


def bare(command: str) -> str:
    """Without the shell that runs it."""
    return _WRAPPER.sub("", command.strip())


def kind_of(command: str) -> Kind:
    text = _QUOTED.sub("text", _HERE_DOCUMENT.sub(r"\1", command[:_MOST_CHARS_READ]))
    pieces = _BETWEEN_COMMANDS.split(_DISCARDED.sub("", text))
    parts = [part for piece in pieces if (part := _AHEAD_OF_THE_PROGRAM.sub("", piece.strip()[:400]))]
    doing = [part for part in parts if not _READING.match(part) or _WRITING.search(part)]
    if not doing:
        return Kind.LOOKUP
    others = [part for part in doing if not _is_a_check(part)]
    if any(_ACTING.search(part) or _WRITING.search(part) for part in others):
        return Kind.ACTION
    return Kind.CHECK if len(others) < len(doing) else Kind.COMMAND


def _is_a_check(part: str) -> bool:
    """`make test` is one, and `./deploy.sh test` is not."""
    check = _CHECKING.match(part)
    return bool(check and not part.startswith(("git ", "mkdir ", "touch ")) and not _ACTING.search(check[0]))


def steps_of(command: str) -> list[str]:
    """Without filters and redirections, so that two runs of one check are seen to be the same."""
    plain = _FILTERS.sub("", _DISCARDED.sub("", command[:_MOST_CHARS_READ]))
    steps = [" ".join(step.split())[:300] for step in re.split("&&|;", plain)[:20] if step.strip()]
    folder = " ".join(step for step in steps if step.startswith("cd "))
    return [f"{folder} {step}" for step in steps if not step.startswith("cd ")]


def fetches_a_page(command: str) -> bool:
    return bool(_PAGE_FETCHER.search(command[:_MOST_CHARS_READ]))


def prints_a_file(command: str) -> bool:
    head = command[:_MOST_CHARS_READ]
    return bool(_PRINTER.search(head)) and "<<" not in head


def printed_files(command: str) -> list[str]:
    return _PRINTED_FILE.findall(command[:_MOST_CHARS_READ])
