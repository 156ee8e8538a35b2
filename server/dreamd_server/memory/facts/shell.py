"""Tells a shell command that only reads, and so is not worth a note, from one that may change something."""

import re

_READING = re.compile(
    r"(?:cat|sed -n|head|tail|ls|nl|wc|find|grep|rg|pwd|echo|which|sleep|cd|true|sort|uniq|cut|tr|awk|jq"
    r"|git (?:diff|log|show|status|branch(?: (?:-[arv]+|--show-current|--list))*$))(?:\s|$)"
)
_WRITING = re.compile(r"<<|>| -delete| -exec| -i inplace|^sort .*-o")
_QUOTED = re.compile("'[^']*'|\"[^\"]*\"")
_DISCARDED = re.compile(r"[\d&]?> ?(?:&\d|/dev/null)")
_BETWEEN_COMMANDS = re.compile(r"[|&;\n]+")
_MOST_CHARS_READ = 2_000


def only_reads(command: str) -> bool:
    bare = _DISCARDED.sub("", _QUOTED.sub("text", command[:_MOST_CHARS_READ]))
    parts = filter(None, map(str.strip, _BETWEEN_COMMANDS.split(bare)))
    return all(_READING.match(part) and not _WRITING.search(part) for part in parts)
