import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamd_server.formats import DIALECTS, Format, read
from dreamd_server.formats.redacting import MARK, Text, emptied, may_have_been
from tests import media
from tests.chat import answer, calls, result, user
from tests.core.speakers import ANTHROPIC

CARD = "4111111111111111"


def without(text, message, format=Format.OPENAI_CHAT):
    stored = message if isinstance(message, str) else json.dumps(message)
    changed = Text(text).removed_from_message(stored, DIALECTS[format])
    return changed and json.loads(changed)


def escaped(text):
    return "".join(f"\\u{unit.upper()}" for unit in text.encode("utf-16-be").hex(" ", 2).split())


@given(st.text('Zé日😀"\\/\n\t', min_size=1, max_size=6), st.booleans(), st.integers(0, 3))
def test_a_text_is_found_however_often_json_has_escaped_it(middle, is_ascii, depth):
    text, content, expected = f"Q{middle}Q", f"before Q{middle}Q after", f"before {MARK} after"
    for _ in range(depth):
        content, expected = (json.dumps({"k": each}, ensure_ascii=is_ascii) for each in (content, expected))
    assert without(text, json.dumps(user(content), ensure_ascii=not is_ascii)) == user(expected)


@pytest.mark.parametrize("text", [CARD, "a/b😀"])
def test_a_text_is_found_when_every_character_is_escaped(text):
    assert without(text, f'{{"role": "user", "content": "{escaped(text)}"}}') == user(MARK)
    inner = calls("c", arguments=f'{{"card": "{escaped(text)}"}}')
    assert without(text, inner) == calls("c", arguments=f'{{"card": "{MARK}"}}')


def test_either_unicode_form_finds_the_other():
    for given_form, stored_form in (("NFC", "NFD"), ("NFD", "NFC")):
        message = user(unicodedata.normalize(stored_form, "I am Zoë."))
        assert without(unicodedata.normalize(given_form, "Zoë"), message) == user(f"I am {MARK}.")


def test_a_message_without_the_text_is_left_alone():
    assert without(CARD, user("Nothing here.")) is None


def test_a_number_in_arguments_leaves_them_json():
    changed = without(CARD, calls("c", arguments=f'{{"card": {CARD}, "sum": 5}}'))
    assert json.loads(changed["tool_calls"][0]["function"]["arguments"]) == {"card": MARK, "sum": 5}


def test_a_tools_input_loses_it_under_any_key_and_as_a_key():
    use = {"type": "tool_use", "id": "t", "name": "pay", "input": {"name": "user", "type": "user", "user": 1}}
    (changed,) = without("user", answer([use]), Format.ANTHROPIC)["content"]
    assert changed == use | {"input": {"name": MARK, "type": MARK, MARK: 1}}


@pytest.mark.parametrize("word", ["user", "role", "text", "content"])
def test_the_providers_own_words_stay(word):
    message = user([{"type": "text", "text": f"A {word}."}])
    assert without(word, message) == user([{"type": "text", "text": f"A {MARK}."}])


def test_a_speakers_name_stays_one_that_providers_take():
    assert without("Ann", user("Hi.") | {"name": "Ann_B"})["name"] == "redacted_B"


def test_an_id_changes_alike_in_its_call_and_its_result():
    text, dialect, id = Text(CARD), DIALECTS[Format.OPENAI_CHAT], f"call_{CARD}"
    call, output = (json.loads(text.removed_from_message(json.dumps(m), dialect)) for m in (calls(id), result(id)))
    new_id = output["tool_call_id"]
    assert call["tool_calls"][0]["id"] == new_id != id
    assert len(new_id) == len(id) and new_id.replace("_", "").isalnum()


def test_a_short_text_that_an_id_or_an_image_has_by_chance_stays():
    image = media.image(Format.OPENAI_CHAT, media.png(size=3_000))
    piece = image["image_url"]["url"][200:203]
    assert without(piece, user([image])) is None
    assert without("123", result("call_a123b")) is None


def test_an_image_whose_address_has_it_gives_way_to_a_mark():
    image = {"type": "image_url", "image_url": {"url": "https://example.com/ann.png"}}
    assert without("ann", user([image])) == user([{"type": "text", "text": MARK}])


def test_a_repeated_key_does_not_hide_it():
    assert without(CARD, f'{{"role": "user", "content": "{CARD}", "content": "Hi."}}') == user("Hi.")


def test_signed_thinking_that_has_it_goes_with_its_signature():
    (message,) = ANTHROPIC.answer("Paid.", f"The card is {CARD}.")
    assert without(CARD, message, Format.ANTHROPIC) == answer([{"type": "text", "text": "Paid."}])


def test_a_long_run_of_backslashes_takes_linear_time():
    assert without("\\\\x" * 50, user("\\" * 4_000_000)) is None


def test_an_emptied_message_keeps_only_what_pairs_it():
    def blank(message):
        return json.loads(emptied(json.dumps(message), DIALECTS[Format.OPENAI_CHAT]))

    assert blank(calls("c", arguments=f'{{"card": {CARD}}}')) == calls("c")
    assert blank(result("c", CARD)) == result("c", MARK)
    said = user([{"type": "text", "text": CARD}, media.image(Format.OPENAI_CHAT, media.png())]) | {"name": "Ann"}
    assert blank(said) == user([{"type": "text", "text": MARK}] * 2) | {"name": "redacted"}


@pytest.mark.parametrize(
    ("other", "fits"),
    [
        (user(f"Use {CARD}, please."), True),
        (user("Use PayPal instead."), False),
        (answer(f"Use {CARD}, please."), False),
    ],
)
def test_only_a_message_that_fits_around_the_marks_may_have_been_redacted(other, fits):
    redacted, given_now = (read(Format.OPENAI_CHAT, json.dumps(m)) for m in (user(f"Use {MARK}, please."), other))
    assert may_have_been(redacted, given_now) is fits


def test_arguments_with_many_small_objects_stay_json():
    arguments = {"card": int(CARD), "rows": [{"n": 1}] * 300}
    changed = without(CARD, calls("c", arguments=json.dumps(arguments)))
    assert json.loads(changed["tool_calls"][0]["function"]["arguments"]) == arguments | {"card": MARK}


def test_a_frameworks_own_field_is_the_users_data():
    message = result("c") | {"artifact": {"mia": {"user_id": "mia", "name": "Mia", "card": int(CARD)}}}
    assert without("mia", message)["artifact"] == {MARK: {"user_id": MARK, "name": "Mia", "card": int(CARD)}}
    assert json.loads(emptied(json.dumps(message), DIALECTS[Format.OPENAI_CHAT])) == result("c", MARK)
