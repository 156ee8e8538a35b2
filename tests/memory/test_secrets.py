"""Every value here is made up, and put together from pieces so that no scanner takes it for a leak."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dreamd_server.memory.facts.secrets import Secrets

MASK = "[secret masked, not the value: see #7]"
RANDOM = "Zq4" + "Tn8Vw2" + "Jd6Ys1" + "Gk5Mb9" + "Xc3"
PASSWORD = "Walrus" + "-Tide-41"
WORD = "marma" + "lade"
CARD = "4539" + "1488" + "0343" + "6467"
UUID = "3f2b8c1e-" + "7a4d-4e9b-b6c2-" + "5d8e1f0a9c37"
COMMIT = "9e41c07b" + "d25a86f3" * 4
KEY_LINES = "\n".join([RANDOM * 2, RANDOM[::-1] * 2, "Qw=="])
BEGIN, END = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))

SHAPES = [prefix + RANDOM for prefix in ("sk-", "sk_" + "live_", "ghp" + "_", "xox" + "b-", "AI" + "za", "hf" + "_")]
SHAPES += ["AK" + "IA" + RANDOM[:16].upper(), ".".join(["ey" + "J" + RANDOM] * 3)]
# A ¤ stands for the value.
PLACES_OF_ANY_PASSWORD = [
    "DB_PASSWORD=¤",
    "export SMTP_PASS='¤' && run",
    "PGPASSWORD=¤ psql",
    "db:\n  password: ¤\n  port: 5432",
    'client_secret = "¤"',
    '{"apiKey": "¤", "n": 1}',
    "password: str = '¤'",
    "config['password'] = '¤'",
    "postgres://app:¤@db/app",
    "host=db password=¤ dbname=app",
    "password: |\n  ¤\nport: 1",
    "run ${DB_PASSWORD:-¤}",
    "app:¤@tcp(db:3306)/app",
    "Server=db;Password=¤;Encrypt=true",
    "curl -s -u ana:¤ localhost",
    "tool --password ¤ --verbose",
    "tool --password=¤ --verbose",
    "mysql -u root -p¤ shop",
    "docker login -u ana -p ¤",
    "CREATE USER ana IDENTIFIED BY '¤';",
    "<password>¤</password>",
    "- name: DB_PASSWORD\n  value: ¤",
    'the password is "¤"',
]
PLACES_IN_PROSE = [
    "my password is ¤.",
    "The password for the staging box is ¤, thanks",
    "I changed the password to ¤",
    "log in with password ¤",
    "**Password:** ¤",
    "| password | ¤ |",
    "Mein Passwort lautet ¤",
    "mon mot de passe est ¤",
    "mi contraseña es ¤",
    "moje hasło to ¤",
    "мой пароль ¤",
    "パスワードは¤です",
    "我的密码是¤，谢谢",
]
PLACES_OF_TOKENS = [
    "GATEWAY_KEY=¤",
    "stripe_key: ¤",
    "API_KEY_GITHUB=¤",
    'getenv("API_KEY", "¤")',
    '{"api_keys": ["¤"]}',
    '{"token": "¤"}',
    "curl -H 'Authorization: Bearer ¤' localhost",
    '{"Authorization": "Basic ¤"}',
    "x-api-key: ¤",
    "Cookie: theme=dark; sid=¤; lang=en",
    "/feed?access_token=¤&page=2",
    "/blob?sv=1&sig=¤",
    "hooks.slack" + ".com/services/¤",
    "my API key is ¤",
]
CASES = [
    *(("it printed\n¤ twice", shape) for shape in SHAPES),
    *((place, value) for place in PLACES_OF_ANY_PASSWORD for value in (WORD, PASSWORD)),
    *((place, value) for place in PLACES_IN_PROSE for value in (PASSWORD, "hunter" + "22")),
    *((place, RANDOM) for place in PLACES_OF_TOKENS),
    ("API_TOKEN=¤", UUID),
    ("DB_PASSWORD=¤", "Summer" + ".Rain"),
    ("DB_PASSWORD=¤", "ab(9x" + "]Qz!"),
    ("SECRET_KEY = '¤'", "a(b$c{d}" + "#e=1x9"),
    ("my PIN is ¤.", "48" + "21"),
    ("API_TOKEN=¤\nPORT=1", RANDOM * 40),
    ("redis://:¤@cache", "p@ss" + "!w0rd"),
    ('passphrase = "¤"', "purple otter " + "sings loudly"),
    (f"{BEGIN}\n¤\n{END}", KEY_LINES),
    (f"{BEGIN}\n¤\n(output cut)", RANDOM * 2),
    ("Pay the order with my card ¤.", CARD),
    ("It is ¤ 12/29", " ".join(CARD[at : at + 4] for at in range(0, 16, 4))),
]
HARMLESS = [
    f"commit {COMMIT}",
    f"key: {UUID}",
    f'{{"key": "{COMMIT}"}}',
    f"order {CARD}",
    f'{{"trackingNumber": "{CARD}"}}',
    f"0.{CARD}",
    f"card {CARD[:-1]}0",
    f"idempotency_key={RANDOM}",
    f'"next_page_token": "{RANDOM}"',
    "token = get_token()",
    "password: str",
    "credentials = base64.b64encode(pair)",
    "private_key: Ed25519PrivateKey",
    "app.update(SECRET_KEY=os.environ.get(name))",
    'REFRESH_TOKEN = "refresh_token"',
    "api_key: Caller-provided key for the service",
    "API_KEY_FILE=keys/2024a.bin",
    "connect(password=password, user=user)",
    "password = settings.db_password",
    "self.password = hashed",
    'password = os.environ["DB_PASSWORD"]',
    'print("password: ", name, "!")',
    "if password == other:",
    "max_tokens=4096",
    "token_count: 123456789",
    'cache_key="users"',
    'STORAGE_KEY = "prefs-v2"',
    'META_KEY = "x-app/subscriptionId"',
    "primary_key=True",
    "PWD=/home/x",
    "--- PASS: TestLogin2Users",
    'key: "PROJ-12"',
    "API_TOKEN=$TOKEN",
    "token: ${{ secrets.X }}",
    "API_KEY=<your-key>",
    "API_KEY=your-key-here",
    "password: ****",
    "postgres://app:${PASSWORD}@db/app",
    "http://localhost:8080/@ana",
    "Authorization: Bearer $TOKEN",
    '{"password": "Must be at least 8 characters"}',
    "the password is wrong",
    "the password is case-sensitive",
    "das Passwort ist ungültig",
    "パスワードは間違っています",
    "token: expired",
    "use the --password flag",
    "mysql -u root -p shop",
    "sk-learn-compatible-estimator-wrapper",
]


def escaped(text):
    return json.dumps({"output": text}, ensure_ascii=False)


@pytest.mark.parametrize(("place", "value"), CASES, ids=range(len(CASES)))
def test_a_secret_is_masked_and_the_text_around_it_stays(place, value):
    text, expected = place.replace("¤", value), place.replace("¤", MASK)
    for _ in range(3):
        assert Secrets().masked(text, 7) == expected
        assert Secrets().masked(expected, 8) == expected
        text, expected = escaped(text), escaped(expected)


@pytest.mark.parametrize("text", HARMLESS, ids=range(len(HARMLESS)))
def test_code_ids_placeholders_and_prose_stay(text):
    for spelling in (text, escaped(text)):
        assert Secrets().masked(spelling, 7) == spelling


def test_a_learned_value_is_masked_where_it_stands_bare_in_a_later_segment():
    first = Secrets()
    first.learn(f"DB_PASSWORD={PASSWORD}")
    assert Secrets(first.known).masked(f"I tried {PASSWORD} again", 7) == f"I tried {MASK} again"


@pytest.mark.parametrize("word", ["postgres", "admin", "password", "my-local-db", "sessionId", "12345678"])
def test_an_ordinary_word_is_masked_only_beside_its_key(word):
    secrets = Secrets()
    assert secrets.masked(f"DB_PASSWORD={word}\nstart {word}", 7) == f"DB_PASSWORD={MASK}\nstart {word}"
    assert secrets.known == []


def test_only_the_newest_values_are_carried():
    secrets = Secrets()
    secrets.learn("\n".join(f"API_KEY={RANDOM}{n:03}" for n in range(300)))
    assert secrets.known == [f"{RANDOM}{n:03}" for n in range(236, 300)]


def test_the_key_of_a_json_value_gives_it_away():
    assert Secrets().masked(WORD, 7, key="dbPassword") == MASK
    assert Secrets().masked(MASK, 8, key="dbPassword") == MASK
    assert Secrets().masked(RANDOM, 7, key="next_page_token") == RANDOM
    assert Secrets().masked(CARD, 7, key="card_number") == MASK
    assert Secrets().masked(CARD, 7, key="order_id") == CARD


def test_a_mask_without_a_sequence_says_to_search():
    assert Secrets().masked(SHAPES[0], 0) == "[secret masked, not the value: search the history]"


def test_a_masked_json_number_becomes_a_string():
    text = json.dumps({"password": 493817, "saved": [int(CARD)], "body": json.dumps({"password": 493817})})
    expected = {"password": MASK, "saved": [MASK], "body": json.dumps({"password": MASK})}
    assert json.loads(Secrets().masked(text, 7)) == expected


PIECES = [*(half for place, _ in CASES for half in place.split("¤")), *SHAPES, RANDOM, PASSWORD, CARD, KEY_LINES]
TEXTS = st.lists(
    st.sampled_from(PIECES) | st.sampled_from([*"\"'\\\n\0\ud800 :=,[]é"]) | st.text(max_size=3), max_size=8
).map("".join)
JSON = st.recursive(
    TEXTS | st.sampled_from([None, True, 493817, -493817, 4938.17, int(CARD), -int(CARD)]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS | st.just("password"), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(TEXTS)
def test_masking_twice_changes_nothing_more(text):
    secrets = Secrets()
    once = secrets.masked(text, 7)
    assert secrets.masked(once, 8) == once


@settings(max_examples=300, derandomize=True, deadline=None)
@given(JSON, st.booleans())
def test_masked_json_is_still_json(value, ascii_only):
    masked = Secrets().masked(json.dumps([value], ensure_ascii=ascii_only), 7)
    assert len(json.loads(masked)) == 1
