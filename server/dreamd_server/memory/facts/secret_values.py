"""Judges names and values: which keys name a secret, and which values are more than code, a word or a placeholder."""

import re
from enum import Enum, auto
from functools import lru_cache

MASK_START = "[secret masked"
# A value is judged by this much of it, so that a run of keys is not read to its end once for each key.
JUDGED_CHARS = 100

LATIN_PASSWORD_WORDS = (
    "password|passphrase|passcode|passwort|kennwort|mot de passe|contraseña|contrasena|contrasenya|senha|palavra-passe|"
    "wachtwoord|lösenord|passord|adgangskode|kodeord|salasana|hasło|haslo|heslo|jelszó|jelszav|şifre|parola|lozinka"
)
OTHER_PASSWORD_WORDS = (
    "пароль",
    "Пароль",
    "ωδικός",
    "パスワード",
    "暗証番号",
    "密码",
    "密碼",
    "口令",
    "密钥",
    "비밀번호",
)


class Naming(Enum):
    """What a key says of its value."""

    NOTHING = auto()
    MAYBE = auto()  # `key`, `stripe_key`: a secret if it looks random
    LIKELY = auto()  # `token`, `GATEWAY_KEY`: a secret unless it is made of words
    SECRET = auto()  # `password`, `api_key`: a secret whatever it looks like


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_NOT_SECRET_KINDS = _any_of("""
    cache sort primary foreign partition idempotency public pub publishable page next prev previous continuation cursor
    sync pagination resume cancel cancellation max min num per eos bos pad unk sep cls mask stop start end object s3
    row range hash routing dedup dedupe lookup unique group shard issue project translation i18n storage first last
    has is use show hide require requires include with no by
""")
_SECRET_KINDS = _any_of("""
    api access secret private priv auth bearer refresh session client app master signing encryption license licence
    account subscription admin root bot oauth db smtp mail ftp ssh user redis mysql pg proxy
""")
_PASSWORD = f"(?:{LATIN_PASSWORD_WORDS.replace(' ', '_').replace('-', '_')}|passwd|{'|'.join(OTHER_PASSWORD_WORDS)})"
# The first that matches the end of a name, written in snake case, decides.
_NAMINGS = (
    (rf"(?:^|_){_NOT_SECRET_KINDS}_?(?:key|token|pass)|^pass|^oldpwd", Naming.NOTHING),
    (rf"{_PASSWORD}|secret|credentials?|authorization|(?:^|_)pwd|^(?:cvv|cvc)", Naming.SECRET),
    (rf"(?:^|_){_SECRET_KINDS}_?(?:key|token|pass|pw)|^(?:require|ssh)pass", Naming.SECRET),
    (r"token|(?:^|_)(?:pass|pw|auth|creds|secrets|api_keys)", Naming.LIKELY),
    (r"(?:^|_)key", Naming.MAYBE),
)
NAME_SUFFIX = _any_of(r"value base b64 base64 data hex string prod production live dev test staging confirmation \d+")
_ATTRIBUTES = _any_of("""
    id ids name file path dir url uri endpoint arn header prefix pattern regex re format type version length ttl expiry
    timeout algorithm env var field
""")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")


@lru_cache(maxsize=1024)
def naming(name: str) -> Naming:
    words = re.sub(rf"(?:_?{NAME_SUFFIX})?$", "", _WORD_BREAK.sub("_", name[-64:]).lower().strip("_"), count=1)
    found = next((kind for ending, kind in _NAMINGS if re.search(f"(?:{ending})$", words)), Naming.NOTHING)
    is_variable = name.isupper() and "_" in words
    if is_variable and found is Naming.LIKELY and not words.endswith("_auth"):
        return Naming.SECRET
    if is_variable and found is Naming.NOTHING:  # API_KEY_GITHUB, but not API_KEY_FILE
        stem, _, last = words.rpartition("_")
        if not re.fullmatch(_ATTRIBUTES, last) and naming(stem) is Naming.SECRET:
            return Naming.LIKELY
    return Naming.LIKELY if is_variable and found is Naming.MAYBE else found


_REFERENCE = re.compile(
    r"""
    \$(?:[A-Za-z_]+|[A-Z_][A-Z0-9_]*|\d)$ | \$env: | %\(?\w+[%)] | %[sv]$ | __\w+__$  # a variable
    | [\w ./:-]*+(?:[$\#][{(] | \{\{ | \{[\w.]*\})  # a template
    | [<\[{(].*[>\]})]$ | \W*$ | [xX]+$
    | (?:env|file|vault|arn|op|https?): | (?:~|\.\.?)/ | [A-Za-z]:\\ | /(?:[a-z.]+|Users)(?:/|$)  # where it is kept
    """,
    re.X,
)
_PLACEHOLDER = re.compile(
    r"\*\*\*|xxxx|\.\.\.|…|•|redacted|placeholder|-your-|_your_|\nyour|-here\n|_here\n|\.(?:pem|key|json|txt|ya?ml|p12)\n"
)
_ORDINARY = re.compile(
    _any_of("""
    str string bytes int integer number bool boolean any text varchar object optional secretstr none null nil undefined
    true false yes no on off ok required missing invalid valid expired wrong incorrect correct unset set empty unknown
    hidden masked changed reset updated found failed error denied revoked enabled disabled include omit same-origin
    inherit read write bearer basic token value default auto n/a todo tbd
    """)
    + r"\.?",
    re.I,
)
_SENTENCE = re.compile(r"\b(?:the|an?|is|are|be|to|of|for|not|no|must|your|or|and|pass\w*|key|token|secret)\b|:", re.I)
# Lower-case, UPPER-CASE or camelCase words with separators, and perhaps a version.
_WORDS = re.compile(
    r"(?:[A-Z]?[a-z]{2,}+|Id|[A-Za-z](?=[-_.])|[A-Z]{2,}+(?![a-z])|[A-Z]+?(?=[A-Z][a-z]{3})|[-_./: ]++(?:v?\d\b)?)++"
)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)


def _is_placeholder(value: str) -> bool:
    return bool(_REFERENCE.match(value) or _PLACEHOLDER.search(f"\n{value.lower()}\n"))


def is_literal(value: str) -> bool:
    """Whether a value that stands where a secret belongs could be one."""
    value = value[:JUDGED_CHARS]
    if len(value) < 3 or _is_placeholder(value) or _ORDINARY.fullmatch(value):
        return False
    return not (" " in value and _SENTENCE.search(value))


def is_unlike_words(value: str) -> bool:
    value = value[:JUDGED_CHARS]
    spelling = value if value.isascii() else re.sub(r"[^\W\x00-\x7f]", "a", value)
    return len(value) >= 6 and " " not in value and is_literal(value) and not _WORDS.fullmatch(spelling)


def is_distinctive(value: str) -> bool:
    """Whether it can be masked wherever it stands, without blanking a word or a number."""
    return len(value) >= 8 and is_unlike_words(value) and any(map(str.isalpha, value))


def is_random(value: str) -> bool:
    return (
        len(value) >= 16
        and bool(re.fullmatch(r"[\w+/=.~%-]+", value))
        and len(re.findall(r"\d[A-Za-z]|[a-z][A-Z](?![a-z]{2})", value[:JUDGED_CHARS])) >= 3
        and is_distinctive(value)
        and not _UUID.search(value)
    )


def _is_a_name(name: str, value: str) -> bool:
    """As in `api_key = "OPENAI_API_KEY"` and `REFRESH_TOKEN = "refresh_token"`."""
    if not re.fullmatch(r"[A-Za-z]+(?:[_-][A-Za-z]+)+", value):
        return False
    repeats_its_key = value.lower().replace("-", "_") in name.lower().replace("-", "_")
    return repeats_its_key or (value.isupper() and naming(value) is not Naming.NOTHING)


def is_secret(name: str, value: str) -> bool:
    """Whether a literal under this name is a secret."""
    kind = naming(name)
    if kind is Naming.SECRET:
        return is_literal(value) and not _is_a_name(name, value[:JUDGED_CHARS])
    if kind is Naming.LIKELY:
        return is_distinctive(value) and not re.search(r"\[.+\][*+]|\\[wd]", value[:JUDGED_CHARS])  # a lexer's pattern
    # Under a plain `key`, hexadecimal digits are usually a digest.
    return kind is Naming.MAYBE and is_random(value) and not (name.lower() == "key" and value.islower())


_ISSUERS = re.compile(
    r"4\d{15}|(?:5[1-5]|2[3-6]|22(?=[2-9])|27(?=[0-2])|35|6[245]|60(?=11))\d{14}|3[47]\d{13}|3[068]\d{12}"
)


def is_card_number(digits: str) -> bool:
    if not _ISSUERS.fullmatch(digits):
        return False
    return sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(digits[::-1])) % 10 == 0
