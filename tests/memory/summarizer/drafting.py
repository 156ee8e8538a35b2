"""Short ways to have the model summariser write a draft."""

from dreamd_server.memory.summarizers import configured
from dreamd_server.settings import Settings
from dreamd_server.tokens import EXACT, by_name
from tests.chat import answer, user
from tests.memory.history import History, filler, inline, tool

SECRET = "hunter2"
TASK = [user("Audit src/orders.py."), *tool("read", filler(900), path="lib/tax_rates.py"), answer("It is sound.")]


def summarizer(**settings):
    return configured(Settings(model="stand-in", **settings), by_name(EXACT), inline)


def draft(messages=TASK, **settings):
    return summarizer(**settings).draft(History().source(messages))


def tokens(text):
    return by_name(EXACT).count(text)


def transcripts(server):
    return [prompt.partition("<transcript>")[2] for prompt in server.prompts]


def marked(count):
    return [m for n in range(count) for m in (user(f"ask{n}; {filler(100)}"), answer(f"reply{n}; {filler(100)}"))]
