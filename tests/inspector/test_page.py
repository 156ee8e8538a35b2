"""The page, in Chromium."""

import re
from importlib.util import find_spec

import pytest

from tests.chat import answer, bulk, calls, result, task, user
from tests.inspector.running import CHROMIUM, chromium
from tests.needs import require

require(CHROMIUM and find_spec("playwright"), "needs Chromium and Playwright: see .ci/chromium.sh")

from playwright.sync_api import expect  # noqa: E402

MARKUP = '<img src=x onerror="document.title=1"><b>&amp;</b>#&token=?'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, inspector):
    """Fails the test on an uncaught error, a breach of the policy, or a request to anywhere else."""
    faults = []
    with browser.new_context() as context:
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "status of 40" in line.text or faults.append(line.text))
        context.on("request", lambda sent: sent.url.startswith(f"{inspector.origin}/") or faults.append(sent.url))
        yield context.new_page()
    assert faults == []


def settled(page):
    expect(page.locator(".savings > *").first).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def test_a_search_across_sessions_leads_to_why_the_model_lacked_a_message(page, inspector, trip):
    page.goto(inspector.link(labels='{"team": "travel"}'))
    expect(page.get_by_role("row").nth(1)).to_contain_text(re.compile(f"{trip}.*team=travel.*no price"))
    page.get_by_role("searchbox").fill("night flight")
    page.keyboard.press("Enter")
    page.locator(".hit", has_text="#2 user").click()
    expect(page.locator(".verdict")).to_contain_text("Memory only at call 7")
    expect(page.locator(".finding .lines")).to_have_text("#2 Never book a night flight.")

    page.get_by_label("Call number").fill("1")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_contain_text("Seen whole at call 1")
    page.get_by_role("searchbox").fill("Porto")
    page.keyboard.press("Enter")
    expect(page.locator(".hit").first).to_contain_text("Not yet said")


def test_a_near_miss_is_marked_in_a_search_of_many_sessions_and_of_one(page, inspector, sidecar, session_id):
    said = [{"role": "user", "content": f"Where is {order}?"} for order in ("ORD-77812", "ORD-778120", "ORD-55555")]
    sidecar.append(session_id, said, labels={"case": session_id})
    for link in (inspector.link(labels=f'{{"case": "{session_id}"}}'), inspector.link(session=session_id)):
        page.goto(link)
        page.get_by_role("searchbox").fill("ORD-77812")
        page.keyboard.press("Enter")
        expect(page.locator(".hit")).to_have_count(3)
        expect(page.locator(".hit", has_not_text="not exact")).to_contain_text("Where is ORD-77812?")


def test_the_memory_shows_what_a_checkpoint_changed_and_links_to_its_messages(page, inspector, trip):
    page.goto(inspector.link(session=trip, tab="memory"))
    expect(page.locator(".tab")).to_contain_text(re.compile("Checkpoint 2 of 2.*night flight"))
    expect(page.locator("ins", has_text="Please check Lisbon")).to_be_visible()
    expect(page.locator(".chart .legend")).to_contain_text("New checkpointCache broken by dreamd")
    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".tab")).not_to_contain_text("night flight")
    page.locator("ins").get_by_role("link", name="#4").click()
    expect(page.locator(".finding .block")).to_have_text("Please check Lisbon.")
    page.get_by_role("link", name="Earlier").click()
    expect(page.locator(".tab")).to_contain_text("Call 7 used checkpoint 2")


def test_a_copied_link_has_no_token_and_shows_the_same(page, browser, inspector, trip):
    page.goto(inspector.link(session=trip, tab="log"))
    page.locator(".row", has_text="night flight").click()
    expect(page.locator(".verdict")).to_contain_text("at call 7")
    copied = page.url
    assert "call=7" in copied and inspector.token not in copied
    page.go_back()
    assert inspector.token not in page.url

    (other_tab := page.context.new_page()).goto(copied)
    expect(other_tab.locator(".verdict")).to_contain_text("Memory only at call 7")
    with browser.new_context() as stranger:
        (locked := stranger.new_page()).goto(copied)
        expect(locked.get_by_role("heading")).to_have_text("This page needs its token")
        locked.get_by_label("The link or its token").fill(inspector.url)
        locked.keyboard.press("Enter")
        expect(locked.locator(".verdict")).to_contain_text("Memory only at call 7")


def test_the_keyboard_is_enough(page, inspector, trip):
    page.goto(inspector.link(session=trip))
    settled(page)
    slider = page.get_by_role("slider")
    page.get_by_role("link", name="Fit context").press("Tab")
    expect(slider).to_be_focused()
    for key, call in (("ArrowLeft", 6), ("Home", 1), ("PageUp", 5), ("End", 7)):
        page.keyboard.press(key)
        expect(slider).to_have_attribute("aria-valuenow", str(call))
    page.keyboard.type("/night\n")
    expect(page.locator(".hit")).to_have_count(1)
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".verdict")).to_be_visible()
    expect(page.locator(".finding")).to_be_focused()
    page.get_by_role("link", name="Previous").press("Enter")
    expect(slider).to_have_attribute("aria-valuenow", "6")
    expect(page.get_by_role("link", name="Previous")).to_be_focused()


def test_a_session_updates_live_but_keeps_a_call_that_is_being_read(page, inspector, sidecar, session_id):
    page.goto(inspector.link(session=session_id))
    expect(page.get_by_role("alert")).to_contain_text(session_id)
    sidecar.append(session_id, [user("One.")], return_context=True)
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuemax", "1")
    sidecar.append(session_id, [answer("Yes."), user("Two.")], return_context=True)
    page.locator("summary", has_text="Two.").click()
    expect(page.locator(".opened .text")).to_have_text("Two.")
    sidecar.call("RewindSession", session_id, last_sequence=2)
    sidecar.append(session_id, [user("Three.")], return_context=True)
    expect(page.get_by_role("slider")).to_have_attribute("aria-valuemax", "3")
    expect(page.locator(".summary")).to_contain_text("made on branch 1")
    expect(page.locator("summary").last).to_contain_text("Two.")
    page.get_by_role("link", name="Latest call").click()
    page.get_by_role("searchbox").fill("Two")
    page.get_by_role("searchbox").press("Enter")
    page.locator(".hit", has_text="Other branch").click()
    expect(page.locator(".finding .block")).to_have_text("Two.")


def test_a_loss_looks_like_one_and_only_measured_figures_lack_the_mark(page, inspector, sidecar, session_id):
    for number, cached in enumerate((0, 2_000, 0)):
        question = [user(f"{number} {bulk(100)}")]
        context = sidecar.append(session_id, question, return_context=True, policy={"dream_tokens": 0}).context
        size = 4_000 + context.usage.context_tokens
        usage = {"input_tokens": size, "cache_read_tokens": cached, "model": "priced-model"}
        sidecar.append(session_id, [answer("Yes.")], cursor=context.cursor, reported_usage=usage)
        sidecar.settle(session_id)
    page.goto(inspector.link(session=session_id))
    cost = page.locator(".tiles > div").first
    expect(cost.locator(".loss")).to_have_text(re.compile(r"≈\$[\d.]+ more"))
    expect(cost.locator(".muted")).to_have_text(re.compile(r"^\$[\d.]+, against ≈\$"))
    expect(page.locator(".savings")).to_contain_text("measured what was sent in 3 of 3 answered calls")


def test_markup_in_messages_ids_and_labels_stays_text(page, inspector, sidecar):
    said = [user(MARKUP), calls("c", arguments=MARKUP), result("c", MARKUP), answer(MARKUP), *task("a"), user(MARKUP)]
    sidecar.append(MARKUP, said, labels={MARKUP: MARKUP})
    sidecar.call("CompactSession", MARKUP, wait=True)
    sidecar.append(MARKUP, [answer("On."), user(MARKUP)], return_context=True)

    def shows_it(selector):
        expect(page.locator(selector, has_text=MARKUP[:40]).first).to_be_visible()
        assert page.locator("main img, main b").count() == 0

    page.goto(inspector.url)
    page.locator(".chip", has_text=MARKUP).click()
    shows_it(".chosen")
    page.get_by_role("searchbox").fill(MARKUP)
    page.keyboard.press("Enter")
    shows_it(".snippet mark")
    page.locator("td .name", has_text=MARKUP).click()
    shows_it("h1")
    page.locator("summary").last.click()
    page.get_by_role("button", name="JSON").click()
    shows_it(".opened .text")
    page.get_by_role("link", name="Log", exact=True).click()
    page.locator(".log .row").nth(2).click()
    shows_it(".finding .text")
    page.get_by_role("link", name="Memory", exact=True).click()
    expect(page.locator(".tab .lines")).to_contain_text("onerror")
    assert page.locator("main img, main b").count() == 0 and page.title() == f"{MARKUP} · dreamd"


def test_long_messages_and_contexts_unfold_on_request(page, inspector, sidecar, session_id):
    chat = [message for number in range(110) for message in task(number)]
    sidecar.append(session_id, [*chat, user(f"{bulk(2_000)} The end.")], return_context=True)
    page.goto(inspector.link(session=session_id, message=221))
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".finding .text")).to_have_text(f"{bulk(2_000)} The end.")
    page.get_by_role("button", name="Show earlier messages (21)").click()
    expect(page.locator(".tab .sequence")).to_have_text([f"#{number}" for number in range(1, 222)])


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_the_page_fits_a_narrow_window_in_either_theme(page, inspector, trip, scheme, is_dark):
    page.set_viewport_size({"width": 320, "height": 700})
    page.emulate_media(color_scheme=scheme)
    for route in ({"query": "lorem"}, {"session": trip, "message": 6}, {"session": trip, "tab": "memory"}):
        page.goto(inspector.link(**route))
        settled(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
    background = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
    assert (max(map(int, re.findall(r"\d+", background))) < 64) == is_dark
