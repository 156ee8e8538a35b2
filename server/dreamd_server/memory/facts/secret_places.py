"""Where secrets stand in a text.

Each rule has a cue, which RE2 finds in linear time, and a reader, which looks at the text around the cue. One pass
tells which cues a text has at all, and most texts have none.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import re2

from dreamd_server.memory.facts import secret_values as values
from dreamd_server.memory.facts.secret_values import JUDGED_CHARS, Naming

Span = tuple[int, int]
# Takes the text, and the start and end of a cue.
Reader = Callable[[str, int, int], Iterator[Span]]

_QUOTE = r"""\\{0,7}["'`]"""
_WORD_START = r"(?:\b|\\[nrt])"
# A character of a value without quotes. JSON may have escaped it.
_BARE = r"""(?:[^\s\x00-\x1f"'`\\<>、。，；」）]|\\/|\\u(?!00[0-3]|300)[0-9a-fA-F]{4})"""
_UNQUOTED = re.compile(rf"(?:[\w=.-]++|(?![,;&](?:[\w. -]{{1,30}}=|[\s&]|$)){_BARE})++")
_OPENING = re.compile(rf"""[bru]?(?:"{{2}}(?=")|''(?='))?({_QUOTE})|([「“«])""")
_LINE_END = re.compile(r"""[ \t]*+(?:$|[\r\n#"'`]|\\+[nr"])""")


@cache
def _quoted_by(quote: str) -> re.Pattern[str]:
    if quote == '"':
        return re.compile(r'(?:[^"\\\n]|\\.)*+(?=")')
    # The string may itself stand in a JSON string, whose end it must not pass.
    closing = re.escape({"「": "」", "“": "”", "«": "»"}.get(quote, quote))
    return re.compile(rf'(?:\w++|(?!{closing}|[「“«])(?:\\\\\\"|\\[^n]|[^"\\\n]))*+(?={closing})')


def _value_at(text: str, at: int) -> tuple[int, int, bool]:
    """The start and end of a value, and whether it has quotes. An unquoted one may be cut short: see `_whole`."""
    if opening := _OPENING.match(text, at):
        at = opening.end()
        if inside := _quoted_by(opening[1] or opening[2]).match(text, at, at + 20 * JUDGED_CHARS):
            # In `"password: ", name, "..."` the quote closes a string.
            is_between_strings = re.match(r"[\s,:;)\]}]|\+ ", inside[0])
            return at, at if is_between_strings else inside.end(), True
    bare = _UNQUOTED.match(text, at, at + JUDGED_CHARS)
    value = bare[0] if bare else ""
    if value.startswith(("[", "{", "(")) or (opening and value.startswith(tuple(",:;)]}"))):
        return at, at, False
    return at, at + len(value if len(value) == JUDGED_CHARS else value.rstrip(".,;:)]}")), False


def _whole(text: str, start: int, end: int, quoted: bool) -> Span:
    rest = None if quoted or end - start < JUDGED_CHARS - 6 else _UNQUOTED.match(text, end)
    return start, rest.end() if rest else end


def _next_value(accept: Callable[[str], bool]) -> Reader:
    def read(text: str, _: int, at: int) -> Iterator[Span]:
        start, end, quoted = _value_at(text, at)
        if accept(text[start:end]):
            yield _whole(text, start, end, quoted)

    return read


def _group(pattern: str, accept: Callable[[str], bool]) -> Reader:
    """Reads the first group of a pattern, matched against the cue itself."""

    def read(text: str, start: int, end: int) -> Iterator[Span]:
        found = re.compile(pattern).match(text, start, end)
        if found and accept(found[1]):
            yield found.span(1)

    return read


_NAME_BACKWARDS = re.compile(r"(?:(?![nrt]\\)[\w.-])*")
_NAME_END = re.compile(r"[\w-]*(?: de passe)?")
_LEAD_IN = re.compile(r"""\[(?=\\*["'])|[|>]-?(?:\n|\\+n) +""")  # of a list, or of YAML's block
_SCHEME = re.compile(r"(?:bearer|basic|token|bot|api-?key|negotiate) +", re.I)
_EXPRESSION = re.compile(r"[&*!@:]?[A-Za-z_]\w*+(?:(?:(?:\??\.|::|->)[A-Za-z_]\w*+)++(?:[(\[{!]|$)|[(\[{])|[=|>*-]")
_CALL_OR_SETTING = re.compile(r"(?:os|process|env|self|settings|config)\.|[a-z_.]{3,}[(\[](?:[\w.]*$)")
_VARIABLE = re.compile(r"[&*]?[A-Za-z_]+(?:\d[a-z_]*_\w+|\d*(?:[A-Z][a-z]{2,}){2,}|\d)?")


def _named_value(text: str, cue: int, at: int) -> Iterator[Span]:
    before = _NAME_BACKWARDS.findall(text[max(cue - 48, 0) : cue][::-1])[0][::-1]
    name = before + _NAME_END.findall(text[cue:at])[0]
    if values.naming(name) is Naming.NOTHING:
        return
    if lead_in := _LEAD_IN.match(text, at):
        at = lead_in.end()
    start, end, quoted = _value_at(text, at)
    if scheme := _SCHEME.match(text, start):
        start, end, quoted = _value_at(text, scheme.end())
    value = text[start:end]
    if values.is_secret(name, value) and (quoted or scheme or not _is_code(text, name, text[cue:at], start, end)):
        yield _whole(text, start, end, quoted)


def _is_code(text: str, name: str, cue: str, start: int, end: int) -> bool:
    """Whether an unquoted value is an expression, a variable or the start of a sentence."""
    value = text[start:end]
    if re.search(r"""["']\s*:""", cue):  # JSON has quotes around every literal but a number
        return not (value.isdigit() and not text.startswith(".", end))
    is_setting = name.isupper() or name.startswith("-") or re.match(r"[;&]\w| \w+=", text[end : end + 24])
    if is_setting and re.search(r"\w(?:=|:-)$", cue):
        return bool(_CALL_OR_SETTING.match(value)) or value.startswith("=")
    if _EXPRESSION.match(value):
        return "." not in value or not any(map(values.is_random, value.split(".")))
    if not _VARIABLE.fullmatch(value):
        return value.replace("-", "").isalpha() and not _LINE_END.match(text, end)
    if values.is_random(value):
        return False
    is_variable = "_" in value or value.lower() in name.lower() or values.naming(value) is not Naming.NOTHING
    return is_variable or name.startswith(("self.", "this.")) or not _LINE_END.match(text, end)


def _default_value(text: str, _: int, at: int) -> Iterator[Span]:
    """As in `getenv("API_KEY", "...")`."""
    start, end, quoted = _value_at(text, at)
    if quoted and values.is_random(text[start:end]):
        yield start, end


def _flag_value(text: str, cue: int, at: int) -> Iterator[Span]:
    start, end, quoted = _value_at(text, at)
    value = text[start:end]
    is_help = not quoted and re.fullmatch(r"-.*|[A-Z_]+|flags?|options?|arguments?|to|is|and|or|for|with|the", value)
    if not is_help and values.is_secret(text[cue:at].split()[-1], value):
        yield _whole(text, start, end, quoted)


def _value_of_pair(text: str, cue: int, at: int) -> Iterator[Span]:
    start, end, quoted = _value_at(text, at)
    name = re.findall(r"[\w-]+", text[cue:at])[1]
    if values.is_secret(name, text[start:end]):
        yield _whole(text, start, end, quoted)


_COOKIE = re.compile(rf"[\w.-]{{1,64}}=((?:(?!;){_BARE})*+);? ?")


def _cookies(text: str, _: int, at: int) -> Iterator[Span]:
    while cookie := _COOKIE.match(text, at):
        is_attribute = cookie[0].lower().startswith(("domain=", "path=", "expires="))
        if not is_attribute and values.is_distinctive(cookie[1]):
            yield cookie.span(1)
        at = cookie.end()


_JOINT = r'\\*+"(?:[\s+,]|\\+n){1,40}\\*"'  # of two strings in code
_KEY_HEADER = r"(?:Proc-Type|DEK-Info|Version): [\w,. -]+"
# Between two lines of a key there may also be escaped line ends, line numbers and a diff's marks.
_KEY_GAP = rf"""(?:\s|\\+[nrt]|\d{{1,6}}[→\t:|]|[>#]|[+-](?!--)|{_JOINT}|{_KEY_HEADER})"""
_KEY_LINE = r"(?:[A-Za-z0-9+/=]|\\+/)"
_KEY_BODY = re.compile(
    rf"{_KEY_GAP}*+({_KEY_LINE}{{20,}}+(?:{_KEY_GAP}++{_KEY_LINE}{{20,}}+)*+"
    rf"(?:(?:{_KEY_GAP}++{_KEY_LINE}++){{1,2}}(?={_KEY_GAP}*+-----END))?)"
)


def _private_key(text: str, _: int, at: int) -> Iterator[Span]:
    if body := _KEY_BODY.match(text, at):
        yield body.span(1)


_LATIN_IS = "is|was|ist|lautet|est|es"
_IS = rf"{_LATIN_IS}|to|é|è|är|er|on|je|jest|είναι|это"
_UP_TO_VALUE = re.compile(
    rf"\w{{0,3}}?(?:(?:(?: [\w'’@.-]{{1,30}}){{0,5}}? (?:{_IS})(?: now| still| jetzt)?:? "
    r"| (?:for|für|pour|de) [\w .-]{1,30}: )"
    r"|'s |:(?:\n|\\+n)| \| "
    rf"|\**\s?(?:[:：=はが是为為는은—–]|(?:改|设|設)[为為成])[:：、]?\** ?| )\**",
    re.I,
)
_WORDS_AND_A_NUMBER = re.compile(r"(?:[^\W\d]{2,30}-){2,9}\d{1,9}")


def _told_password(text: str, _: int, at: int) -> Iterator[Span]:
    if not (link := _UP_TO_VALUE.match(text, at)):
        return
    start, end, quoted = _value_at(text, link.end())
    value = text[start:end]
    if not quoted:
        # Japanese and Chinese put no space after the value.
        value = re.split(r"[\u3000-\ud7ff\uff00-\uffef]|\*\*$", value)[0]
    is_stated = link[0].strip(" *").isalpha() or not link[0].isascii()
    if quoted and is_stated and text[start - 1] != "`":
        found = values.is_literal(value)
    elif is_stated and _WORDS_AND_A_NUMBER.fullmatch(value):
        found = True
    elif value.isdigit():
        found = len(value) >= 4 and link[0] != " "
    else:
        is_code = _EXPRESSION.match(value) and not (is_stated and value[0].isupper())
        found = not is_code and values.is_unlike_words(value.rstrip("!?*"))
        found = found and bool(re.search(r"\d|\w[!@#$%^&*]\w", value) if is_stated else re.search(r"[a-z].*\d", value))
    if found:
        yield _whole(text, start, start + len(value), quoted)


_OTHER_NUMBER = re.compile(
    r"(?:(?<![a-z])ids?\b|(?-i:I[dD]s?\b)|order|track|invoice|ref|serial|imei|ticket|booking|shipment|parcel|account|"
    r"transaction|confirmation|time|bestell|commande|pedido|注文|订单)(?!.*(?:card|visa|amex|karte|carte|tarjeta))",
    re.I | re.S,
)
_CARD = re.compile(r"(?:(?<![\w./+-])|(?<=\\[nt])|(?<=[^\x00-\x7f]))(\d{14,16}|\d{4}([ -])\d{4,6}(?:\2\d{4,5}){1,2})")


def is_id_under(key: str, text: str) -> bool:
    """Whether the key says that these digits are something other than a card's number."""
    return text.isdigit() and bool(_OTHER_NUMBER.search(key[-64:])) and values.naming(key) is Naming.NOTHING


def _card_number(text: str, start: int, end: int) -> Iterator[Span]:
    card = _CARD.search(text, start, end + 1)
    if not card or not values.is_card_number(re.sub(r"\D", "", card[1])):
        return
    after = text[card.end() : card.end() + 16]
    if re.match(r"[0-9A-Za-z_]|[.-]\d| \(?(?:is (?:the|my|your) )?(?:order|track)", after):
        return
    if not _OTHER_NUMBER.search(re.split(r"[,\n]|\. ", text[max(start - 32, 0) : card.start()].rstrip())[-1]):
        yield card.span(1)


_VENDOR_KEYS = "|".join(
    (
        r"sk-[\w-]{20,}",  # OpenAI, Anthropic and their imitators
        r"(?:[sr]k_(?:live|test)|whsec)_\w{10,}",  # Stripe
        r"(?:gh[pousr]|github_pat)_\w{20,}",
        r"gl(?:pat|rt|dt|ptt)-[\w-]{20,}",
        r"(?:xox[abeprs]|xapp)-[\w-]{10,}",  # Slack
        r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
        r"(?:AIza|GOCSPX-|ya29\.)[\w-]{20,}",  # Google
        r"(?:hf|gsk|npm|r8|sbp|shpat|shpss|dop_v1|lin_api|ntn|lsv2_pt|lsv2_sk|glsa|sntrys)_[A-Za-z0-9]{24}\w*",
        r"(?:pypi|xai|pplx|tvly|nvapi|tskey|sq0atp|sq0csp|AGE-SECRET-KEY)-[\w-]{28,}",
        r"(?:dckr_pat_|sb_secret_|hvs\.|ATATT)[\w=-]{20,}",
        r"dapi[0-9a-f]{32}",  # Databricks
        r"SG\.[\w-]{16,}\.[\w-]{16,}",  # SendGrid
        r"(?:bot)?\d{8,10}:AA[\w-]{30,}",  # Telegram
        r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",  # JSON web tokens
    )
)
# Cues are matched against ASCII in which a question mark stands for every other character.
_PASSWORD = re.sub(r"[^\x00-\x7f]", "[?]", values.LATIN_PASSWORD_WORDS)
_NAME = (
    rf"(?i:(?:{_PASSWORD}|passwd|pass|pwd?|keys?|secrets?|token|credentials?|creds|auth|authorization|cv[vc])"
    rf"(?:[_-]?{values.NAME_SUFFIX}|(?-i:_[A-Z]+))?)"
)
_ASSIGNS = rf"(?:{_QUOTE}\]?)?(?:: ?&?(?i:str|string|final))?[ \t]*(?::=|=>|:-|[:=])[ \t]*"
_IN_URL = r"""[^\s/"'`\\<>]"""
_SAME_COMMAND = r"\b(?:[^\n|;]*? )?"
_WEBHOOKS = (
    r"hooks\.slack\.com/\w+/|discord(?:app)?\.com/api/webhooks/|hooks\.zapier\.com/hooks/|office\.com/webhookb2/"
)

_RULES: tuple[tuple[str, Reader], ...] = (
    (rf"{_WORD_START}(?:{_VENDOR_KEYS})", _group(r"(?:\\.)?(.+)", values.is_distinctive)),
    (r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----", _private_key),
    (rf"{_NAME}{_ASSIGNS}", _named_value),
    (rf"(?:\s--|\bENV |\bset )[\w:./-]*{_NAME} +", _flag_value),
    (rf"(?:name|key)(?:{_QUOTE})?[:=] ?(?:{_QUOTE})?[\w-]*{_NAME}(?:[\s,\"'\\]|\\n)+value{_ASSIGNS}", _value_of_pair),
    (rf"(?i:password|secret|api_?key|token)>{_IN_URL}+</", _group(r"\w+>(.+)</", values.is_literal)),
    (rf":\\?/\\?/[\w.%+@-]*:{_IN_URL}+@", _group(r":[^:]+:(?!\d+[?,])(.+)@", values.is_literal)),
    (r"://\w{20,}@", _group(r"://(.+)@", values.is_random)),
    (r"\w:[\w!#$%^&*+-]+@tcp\(", _group(r"\w:(.+)@", values.is_literal)),
    (r"(?i)[?&](?:key|sig|code|jwt|(?:x-amz-|x-goog-)?signature)=", _next_value(values.is_random)),
    (rf"(?:{_WEBHOOKS})[\w/@-]+", _group(rf"(?:{_WEBHOOKS})(.+)", values.is_distinctive)),
    (rf"(?i:api[_-]?key|secret|token|password){_QUOTE}, ?", _default_value),
    (
        rf"\b(?:PIN(?: code)?(?: (?:{_LATIN_IS})|:) \d{{4,8}}|(?i:cv[vc])(?: is)? \d{{3,4}})\b",
        _group(r"\D+(.+)", values.is_literal),
    ),
    (r"echo \S+ \| [^\n|;]*--password-stdin", _group(r"""echo ["']?([^\s"']+)""", values.is_literal)),
    (r"[Bb]earer +", _next_value(values.is_distinctive)),
    (rf"(?i)(?:cookie(?:{_QUOTE})?: *|--cookie )(?:{_QUOTE})?", _cookies),
    (rf"curl{_SAME_COMMAND}(?:-u ?|--user[ =])(?:{_QUOTE})?[\w.@$-]*:", _next_value(values.is_literal)),
    (rf"(?:mysql|mysqldump|mysqladmin|mariadb){_SAME_COMMAND}-p", _next_value(values.is_unlike_words)),
    (r"mysql(?:dump|admin)? (?:\S+ )*?-u ?\w+ -p", _next_value(values.is_literal)),
    (rf"sshpass -p ?|(?: login|mongosh){_SAME_COMMAND}-p |redis-cli{_SAME_COMMAND}-a ", _next_value(values.is_literal)),
    (
        r"IDENTIFIED (?:WITH \w+ )?BY |(?:WITH|LOGIN|ENCRYPTED) PASSWORD |machine \S+\s+login \S+\s+password ",
        _next_value(values.is_literal),
    ),
    (rf"(?i:{_PASSWORD}|\b(?:my|the) pwd?\b)", _told_password),
    (
        r"(?i:(?:api|access|secret|license) ?key|token|secret) (?:is:? |to )?|(?i:api key): ",
        _next_value(values.is_random),
    ),
    (rf"{_WORD_START}[2-6]\d{{3}}(?:\d{{10,12}}|[ -]\d{{4,6}}(?:[ -]\d{{4,5}}){{1,2}})", _card_number),
)
_OTHER_PASSWORD_WORDS = re.compile("|".join(values.OTHER_PASSWORD_WORDS))


@cache
def _any_cue() -> Any:
    cues = re2.Set.SearchSet()
    for cue, _ in _RULES:
        cues.Add(cue.encode())
    cues.Compile()
    return cues


@cache
def _cue(rule: int) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(_RULES[rule][0].encode(), options)


def secret_spans(text: str) -> list[Span]:
    """The places of secrets, in no order. They may overlap."""
    narrow = text.encode("ascii", "replace")  # one byte a character, so that offsets agree
    spans: list[Span] = []
    for rule in _any_cue().Match(narrow) or ():
        spans += _read(text, _cue(rule).finditer(narrow), _RULES[rule][1])
    if not text.isascii():
        spans += _read(text, _OTHER_PASSWORD_WORDS.finditer(text), _told_password)
    return spans


def _read(text: str, cues: Iterator[re.Match[Any]], reader: Reader) -> Iterator[Span]:
    read_to = 0
    for cue in cues:
        start, end = cue.span()
        if start >= read_to:
            for span in reader(text, start, end):
                read_to = span[1]
                yield span
