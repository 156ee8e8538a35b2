"""The manual against the code."""

import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from dreamd_server.settings import Settings
from tests.model_server import completion
from tests.sidecar import clean_environment

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "clients/README.md"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_settings_table_says_what_the_code_does():
    rows = re.findall(
        r"^\| `(DREAMD_\w+)` \| `?(.*?)`? \| (.+) \|$", (ROOT / "docs/settings.md").read_text(), flags=re.M
    )
    assert rows == [(f"DREAMD_{f.name.upper()}", str(f.default), f.metadata["help"]) for f in fields(Settings)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_readmes_example_holds_a_conversation(start_sidecar, model):
    sidecar = start_sidecar()
    model.answer = lambda request: completion(
        f"That makes {len(request.body['messages'])} messages.", prompt_tokens=700
    )
    (example,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), flags=re.S)
    environment = clean_environment(**model.environment, DREAMD_ADDRESS=sidecar.address, MODEL="stand-in")
    ran = subprocess.run(
        [sys.executable, "-c", example], input="Hello.\nAgain.\n", env=environment, capture_output=True, text=True
    )
    assert ran.stdout.splitlines() == ["That makes 2 messages.", "That makes 4 messages."], ran.stderr
    assert sidecar.session("chat-42").last_sequence == 5
    assert 700 < sidecar.session("chat-42").usage.request_tokens < 730
