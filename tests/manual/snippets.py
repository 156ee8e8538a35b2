"""The code blocks of the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), flags=re.S)
