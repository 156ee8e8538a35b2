"""Takes docs/inspector.png, of the demo's invented agent: python -m tests.inspector.screenshot"""

from contextlib import closing
from pathlib import Path

import dreamd
from dreamd_server.cli import demo_agent
from dreamd_server.cli.demo_loop import run_tasks
from dreamd_server.cli.views.narration import Narration
from tests import vocabulary
from tests.benchmarks.timing import running
from tests.inspector.running import chromium, inspecting


def main():
    vocabulary.provide()
    with running() as sidecar, dreamd.Client(sidecar.address) as client, closing(demo_agent.open_shop()) as shop:
        session = client.session("demo", system=demo_agent.SYSTEM, memory_tokens=700, labels={"agent": "shop"})
        run_tasks(session, shop, Narration(is_paced=False))
        with inspecting("--address", sidecar.address, "--price", 3) as inspector, chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 1240})
            page.goto(inspector.link(session="demo", call=39, query="delete", message=2, tab="memory"))
            for selector in (".verdict", ".tab .lines", ".plot svg", ".tiles"):
                page.wait_for_selector(selector)
            page.evaluate("scrollTo(0, 0)")
            page.screenshot(path=Path(__file__).parents[2] / "docs/inspector.png", animations="disabled")


if __name__ == "__main__":
    main()
