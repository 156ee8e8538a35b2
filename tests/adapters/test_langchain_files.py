"""A file counts by its content in whichever block it comes, and one that gives way does not reach the model."""

from base64 import b64decode, b64encode
from importlib.util import find_spec

import pytest

import dreamd
from dreamd_server.formats.media_tokens import PAGE_TOKENS
from tests.chat import bulk
from tests.media import pdf, png
from tests.needs import require

require(find_spec("langchain"), "needs langchain")

from langchain_core.messages import HumanMessage  # noqa: E402

from tests.adapters.langchain_rig import Rig, call, memories  # noqa: E402

PDF = "application/pdf"
QUESTION = {"type": "text", "text": "Why?"}
BLOCKS = {
    "standard": lambda data: {"type": "file", "base64": data, "mime_type": PDF},
    "Gemini's": lambda data: {"type": "media", "data": data, "mime_type": PDF},
    "Gemini's, raw": lambda data: {"type": "media", "data": b64decode(data), "mime_type": PDF},
    "Bedrock's": lambda data: {"document": {"format": "pdf", "name": "a", "source": {"bytes": b64decode(data)}}},
}
raw = BLOCKS["Bedrock's"]


@pytest.fixture
def client(sidecar):
    with dreamd.Client(sidecar.address) as client:
        yield client


@pytest.fixture
def rig(client, session_id):
    return Rig(client, session_id, policy={"max_context_tokens": 96_000})


@pytest.fixture
def log(client, session_id):
    return lambda: list(client.session(session_id).log())


@pytest.mark.parametrize("shape", BLOCKS)
def test_long_pdfs_give_way_whole_and_short_ones_stay(rig, shape):
    long, first, second = (BLOCKS[shape](pdf(pages)) for pages in (100, 1, 2))
    for blocks in ([long, first, second, QUESTION], [long, long, first, second, QUESTION]):
        rig.run([HumanMessage(blocks)], "Read.")
        sent = rig.inputs[-1][-1].content
        assert {(*stub, "left out" in stub["text"]) for stub in sent[:-3]} == {("type", "text", True)}
        assert sent[-3:] == [first, second, QUESTION]


@pytest.mark.parametrize(
    ("block", "tokens"),
    [
        (raw(pdf(3)), 3 * PAGE_TOKENS),
        ({"image": {"format": "png", "source": {"bytes": b64decode(png())}}}, 255),
        ({"document": {"format": "csv", "source": {"bytes": b"a,b" * 900}}}, 900),
        ({"type": "text-plain", "base64": b64encode(b"a,b" * 900).decode(), "mime_type": "text/plain"}, 900),
        ({"type": "media", "file_uri": "files/a", "mime_type": PDF}, 8 * PAGE_TOKENS),
    ],
)
def test_a_file_counts_as_it_would_in_a_providers_format(rig, log, block, tokens):
    rig.run([HumanMessage([block])], "Read.")
    assert log()[0].tokens == tokens + 4


def test_raw_files_are_not_stored_and_so_pass_no_limit_on_a_request(rig, log):
    large = {"type": "media", "data": bytes(15_000_000), "mime_type": PDF}
    rig.run([HumanMessage([large] * 4), HumanMessage([raw(pdf(3))])], "Read.")
    assert [entry.tokens // PAGE_TOKENS for entry in log()] == [1_200, 3, 0]
    assert len(str([entry.message for entry in log()])) < 2_000


def test_a_carried_raw_file_is_the_graphs_own(rig, client, session_id):
    block = raw(pdf(2))
    rig.run([HumanMessage([block, QUESTION])], call(tokens=2_000), "Read.")
    rig.run(bulk(20), "Yes.")
    client.session(session_id).compact()
    rig.run("And the file?", "Here.")
    assert memories(rig.inputs[-1]) and block in rig.inputs[-1][0].content


def test_a_list_that_the_application_has_rebuilt_continues_a_log_with_a_raw_file(client, session_id, log):
    asked, options = [raw(pdf(1))], {"checkpointer": None, "policy": {"max_context_tokens": 96_000}}
    Rig(client, session_id, **options).run([HumanMessage(asked)], "Read.")
    Rig(client, session_id, **options).run([HumanMessage(asked), ("ai", "Read."), "More."], "Done.")
    assert len(log()) == 4


def test_a_redacted_message_with_a_raw_file_stays_redacted_under_a_new_key(client, session_id, log):
    file = raw(pdf(1))

    def ask(**marker):
        rig = Rig(client, session_id, checkpointer=None, policy={"max_context_tokens": 96_000})
        rig.run([HumanMessage([file, {"type": "text", "text": "Use hunter22."} | marker], id="a")], "Read.")

    ask()
    client.session(session_id).redact("hunter22")
    ask(cache_control={"type": "ephemeral"})
    assert "hunter22" not in str([entry.message for entry in log()])
