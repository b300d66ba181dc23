"""The status page in a real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.people.browser import chromium, paused_at
from tests.people.engines import MARKUP, working
from tests.support.places import free_port
from tests.support.processes import StandIn, sidecar

PHONE = {"width": 340, "height": 700}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def overloaded():
    with paused_at("vllm-0.36.0-overload-prefill", 60) as url:
        yield url


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def brightness(page, selector, style):
    colour = page.locator(selector).evaluate(f"node => getComputedStyle(node).{style}")
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 765


def test_it_gives_the_verdict_and_plots_and_asks_for_nothing_else(page, overloaded):
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.goto(overloaded)
    expect(page.locator("h2")).to_contain_text("Saturated by prefill")
    expect(page.locator("figcaption span")).to_have_text(["Load", "Raw KV gauge", "Headroom", "Hit rate"])
    assert min(page.locator(".line").evaluate_all("lines => lines.map(line => line.getBBox().width)")) > 40
    assert (set(asked), complaints) == ({f"{overloaded}/"}, [])


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_follows_the_colour_scheme_and_fits_a_phone(page, overloaded, scheme):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size(PHONE)
    page.goto(overloaded)
    page.click("summary")
    paper, ink = brightness(page, "body", "backgroundColor"), brightness(page, "body", "color")
    assert (paper - ink if scheme == "light" else ink - paper) > 0.7
    assert not overflows(page)


def test_markup_in_a_model_name_stays_text(browser):
    name = MARKUP + "w" * 200
    with (
        StandIn({"/metrics": working(name, ranks="01")}) as engine,
        sidecar("--engine-url", engine.url) as running,
        browser.new_context(viewport=PHONE, bypass_csp=True) as context,  # the escaping must hold by itself
    ):
        running.when(lambda metrics: metrics("engine_up"))
        page = context.new_page()
        page.goto(running.url)
        expect(page.locator(".verdict")).to_contain_text(name)
        expect(page.locator("td bdi")).to_contain_text([name, name])
        assert (page.evaluate("window.hacked"), page.locator("main img, main script").count()) == (None, 0)
        assert not overflows(page)


def test_it_refreshes_itself_and_says_when_it_cannot(page):
    port = free_port()
    with sidecar("--engine-url", f"127.0.0.1:{port}", "--poll-interval", "0.1") as running:
        page.goto(running.url)
        expect(page.locator("h2")).to_contain_text("No reading")
        with StandIn({"/metrics": working()}, port=port):
            expect(page.locator("h2")).to_contain_text("Keeping up")
            page.click("summary")
            page.locator("main").evaluate("node => node.id = 'old'")
            expect(page.locator("#old")).to_have_count(0)
            expect(page.get_by_text("vllm:num_requests_running")).to_be_visible()
            expect(page.locator("#stale")).to_be_hidden()
    expect(page.locator("#stale")).to_be_visible()
