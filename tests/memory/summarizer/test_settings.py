"""The model's flags and variables."""

import subprocess
import sys

import pytest

from dreamd_server.errors import CannotStart
from dreamd_server.memory.protocol import Outage
from dreamd_server.memory.summarizers import configured
from dreamd_server.settings import Settings
from dreamd_server.tokens import EXACT, by_name
from tests.memory.history import History, inline
from tests.memory.summarizer.drafting import SECRET, TASK, draft, summarizer
from tests.model_server import NOTES


def test_the_key_file_is_reread_when_it_changes(server, tmp_path):
    file = tmp_path / "key"
    file.write_bytes(b"\xef\xbb\xbffirst\r\n\r\n")
    model = summarizer(model_key_file=str(file))
    model.draft(History().source(TASK))
    file.write_text("second")
    model.draft(History().source(TASK))
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer first", "Bearer second"]
    file.unlink()
    with pytest.raises(Outage, match="cannot read --model-key-file"):
        model.draft(History().source(TASK))


def test_a_keyless_server_needs_no_key_but_openai_does(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert draft() == NOTES
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(CannotStart, match="needs OPENAI_API_KEY"):
        summarizer()


def test_a_prompt_file_replaces_the_instructions_and_need_not_mention_the_envelope(server, tmp_path):
    file = tmp_path / "prompt.txt"
    file.write_bytes("\ufeffNotiere {alles}.\r\nKurz.\r\n".encode())
    draft(model_prompt_file=str(file))
    instructions, request = (message["content"] for message in server.requests[0].body["messages"])
    assert instructions == "Notiere {alles}.\nKurz."
    assert "<notes>" in request


@pytest.mark.parametrize(
    ("setting", "value", "complaint"),
    [
        ("model_extra", "{" + SECRET, "not valid JSON"),
        ("model_extra", "[]", "must be a JSON object"),
        ("model_extra", '{"stream": true}', "cannot set `stream`"),
        ("model_prompt_file", None, "No such file"),
        ("model_prompt_file", b" \n", "is empty"),
        ("model_prompt_file", "Notes".encode("utf-16"), "not UTF-8"),
        ("model_prompt_file", b"word " * 50_000, "--model-input-tokens must be at least"),
        ("model_key_file", f"{SECRET}\nmore".encode(), "the key alone"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_setting_stops_the_start_with_one_line(server, tmp_path, setting, value, complaint):
    if setting.endswith("file"):
        file = tmp_path / "file"
        if value:
            file.write_bytes(value)
        value = str(file)
    with pytest.raises(CannotStart, match=complaint) as caught:
        summarizer(**{setting: value})
    assert SECRET not in str(caught.value)
    assert "\n" not in str(caught.value)


def test_without_a_model_a_key_in_the_environment_does_not_even_load_the_sdk(server):
    program = (
        "import sys\n"
        "from dreamd_server.memory.summarizers import Settings, configured\n"
        "print(configured(Settings(), None, None), 'openai' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None False\n"


@pytest.mark.parametrize("tokenizer", [EXACT, "estimate"])
def test_the_smallest_input_limit_holds_the_instructions(server, tokenizer):
    model = configured(Settings(model="stand-in", model_input_tokens=1_000), by_name(tokenizer), inline)
    assert NOTES in model.draft(History().source(TASK))
