"""What cannot be counted as text: media, and reasoning that only the provider can read."""

import base64
import io
import json
import struct
import wave

import pytest

from dreamd_server.core.incoming import incoming
from dreamd_server.formats import Format, pdf_pages, read
from dreamd_server.formats.media_tokens import LARGEST_IMAGE_TOKENS, PAGE_TOKENS, UNKNOWN_PAGES
from dreamd_server.tokens import EXACT, by_name
from tests.chat import answer, bulk, calls, user
from tests.media import document, image, pdf, png

CHAT, RESPONSES, ANTHROPIC = Format
HIDDEN = "QUJD" * 5_000


def facts(message, format=CHAT):
    return incoming(format, json.dumps(message), by_name(EXACT).count).facts


def tokens(part, format=CHAT):
    (medium,) = facts(user([part]), format).media
    return medium.tokens


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("format", Format)
@pytest.mark.parametrize(
    ("width", "height", "expected"), [(16, 16, 255), (600, 600, 765), (1920, 1080, 2_691), (6000, 4000, 4_800)]
)
def test_an_image_counts_by_its_size(format, width, height, expected):
    assert tokens(image(format, png(width, height)), format) == expected


def test_a_jpegs_size_is_found_behind_its_metadata():
    metadata = (b"\xff\xe2" + struct.pack(">H", 60_002) + bytes(60_000)) * 3
    frame = b"\xff\xc0" + struct.pack(">HBHHB", 11, 8, 1080, 1920, 1) + bytes(3)
    assert tokens(image(CHAT, encoded(b"\xff\xd8" + metadata + frame + b"\xff\xd9"))) == 2_691


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
        image(CHAT, "not base64 ☃"),
        image(CHAT, png()[:20]),
        image(CHAT, encoded(b"\xff\xd8" + b"\xff\xe0\x00\x00" * 1_000)),
    ],
    ids=["fetched", "not base64", "cut short", "no frame"],
)
def test_an_image_that_cannot_be_read_counts_as_the_largest(part):
    assert tokens(part) == LARGEST_IMAGE_TOKENS


@pytest.mark.parametrize("format", Format)
def test_a_pdf_counts_by_its_pages(format):
    assert tokens(document(format, pdf(13)), format) == 13 * PAGE_TOKENS


def test_a_pdf_that_cannot_be_read_counts_by_its_bytes_and_never_as_a_short_one():
    assert tokens(document(CHAT, encoded(b"%PDF-1.7 and no more"))) == UNKNOWN_PAGES * PAGE_TOKENS
    assert tokens(document(CHAT, encoded(b"%PDF-1.7" + bytes(2_000_000)))) == 40 * PAGE_TOKENS
    fetched = {"type": "document", "source": {"type": "url", "url": "https://example.com/a"}}
    assert tokens(fetched, ANTHROPIC) == UNKNOWN_PAGES * PAGE_TOKENS


@pytest.mark.parametrize("ending", ["import os; os.abort()", "bytearray(2**30); print(1)", "while True: pass"])
def test_a_reader_that_crashes_grows_or_hangs_costs_only_the_exact_count(monkeypatch, ending):
    monkeypatch.setattr(pdf_pages, "_PROGRAM", pdf_pages._PROGRAM.partition("import pypdfium2")[0] + ending)
    monkeypatch.setattr(pdf_pages, "SECONDS", 0.2 if "while" in ending else 60)
    assert tokens(document(CHAT, pdf(1))) == UNKNOWN_PAGES * PAGE_TOKENS


@pytest.mark.parametrize(("pages", "most"), [(1, 20), (None, 2)])
def test_only_so_many_pdfs_of_one_message_are_opened(monkeypatch, pages, most):
    opened = []
    monkeypatch.setattr(pdf_pages, "pages", lambda data: opened.append(data) or pages)
    assert len(facts(user([document(CHAT, pdf(1))] * 50)).media) == 50
    assert len(opened) == most


def test_audio_counts_by_its_length_and_a_text_file_by_its_bytes():
    with wave.open(file := io.BytesIO(), "wb") as recording:
        recording.setparams((1, 2, 16_000, 0, "NONE", ""))
        recording.writeframes(bytes(32_000 * 10))
    for data, format, seconds in [(file.getvalue(), "wav", 11), (bytes(399_000), "mp3", 100)]:
        assert tokens({"type": "input_audio", "input_audio": {"data": encoded(data), "format": format}}) == 32 * seconds
    table = {"type": "input_file", "file_data": f"data:text/csv;base64,{encoded(b'1,2' * 900)}"}
    assert tokens(table, RESPONSES) == 900


def gemini_call():
    message = calls("a")
    message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": HIDDEN}}
    return message


@pytest.mark.parametrize(
    ("format", "message"),
    [
        (RESPONSES, {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": HIDDEN}),
        (RESPONSES, {"type": "compaction", "encrypted_content": HIDDEN}),
        (ANTHROPIC, answer([{"type": "thinking", "thinking": bulk(900), "signature": HIDDEN}])),
        (ANTHROPIC, answer([{"type": "redacted_thinking", "data": HIDDEN}])),
        (ANTHROPIC, answer([{"type": "thinking", "thinking": bulk(4_000), "signature": "c2ln"}])),
        (CHAT, answer("A.") | {"reasoning_details": [{"type": "reasoning.encrypted", "data": HIDDEN}]}),
        (CHAT, answer("A.") | {"reasoning_content": bulk(900), "thinking_blocks": [{"signature": HIDDEN}]}),
        (CHAT, gemini_call()),
    ],
)
def test_reasoning_counts_once_by_the_longer_of_its_text_and_its_ciphertext(format, message):
    assert 4_000 <= facts(message, format).tokens < 4_020


def test_encrypted_output_counts_by_its_length_and_is_no_text():
    result = {"type": "encrypted_code_execution_result", "encrypted_stdout": HIDDEN, "stderr": "", "return_code": 0}
    message = answer([{"type": "code_execution_tool_result", "tool_use_id": "s", "content": result}])
    assert 4_000 <= facts(message, ANTHROPIC).tokens < 4_030
    assert "QUJD" not in read(ANTHROPIC, json.dumps(message)).full_text
