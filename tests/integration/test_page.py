"""The HTML report in a real browser."""

import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import twinrun
from tests.integration.browser import chromium
from tests.render import reports
from twinrun.cli.rendering import render
from twinrun.contract import Criteria
from twinrun.render.html import table
from twinrun.report.document import amend, new_report

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path, monkeypatch):
    """Open a report offline. It must fit a phone, ask for nothing and log nothing."""
    monkeypatch.chdir(tmp_path)
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page, complaints, requests = context.new_page(), [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda complaint: complaints.append(complaint))
    page.on("request", lambda request: requests.append(request.url))
    path = tmp_path / "report.html"

    def open_report(report):
        path.write_text(render(report, "html"), "utf-8")
        page.goto(path.as_uri())
        expect(page.locator("h1 .verdict")).to_have_text(report.verdict.upper())
        return page

    yield open_report
    page.set_viewport_size({"width": 360, "height": 740})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    width = page.evaluate("document.documentElement.scrollWidth")
    context.close()
    assert (width, complaints) == (360, [])
    assert {url for url in requests if not url.startswith("data:")} == {path.as_uri()}


def names(page):
    return page.locator("#rows tbody td:first-child :is(summary, span)")


def test_the_table_sorts_filters_and_opens_by_keyboard(show):
    page = show(reports.video())
    expect(names(page).first).to_have_text("latent_4")
    page.get_by_label("Filter rows by name").press_sequentially("PIX*_")
    page.get_by_role("button", name="max_abs").press("Enter")
    expect(names(page)).to_have_text([f"pixels_{step}" for step in range(5, -1, -1)])
    page.get_by_label("Filter rows by name").press("Tab")
    page.keyboard.press("Space")
    expect(names(page)).to_have_text(["pixels_5", "pixels_4"])
    names(page).first.press("Enter")
    expect(page.locator("#rows details[open] p")).to_contain_text("max_abs 32 > 10")


def test_the_limit_is_drawn_between_passing_and_failing_steps(show):
    chart = show(reports.video()).locator(".chart").first
    limit = chart.locator(".limit path").bounding_box()["y"]
    above = [point.bounding_box()["y"] + 4 < limit for point in chart.locator("circle").all()]
    assert above == [False] * 4 + [True] * 2


def test_the_slider_follows_the_keyboard_and_the_mouse(show):
    page = show(reports.video())
    slider, baseline = page.get_by_role("slider"), page.get_by_alt_text("Baseline")
    slider.press("End")
    whole = baseline.screenshot()
    slider.click(position={"x": 1, "y": 20})
    expect(baseline).to_have_css("clip-path", "inset(0px 100% 0px 0px)")
    assert baseline.screenshot() != whole


def test_light_and_dark(show):
    page = show(reports.video())
    for scheme, colour in (("light", "rgb(247, 247, 245)"), ("dark", "rgb(17, 19, 22)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_many_rows_come_a_page_at_a_time(show):
    report = twinrun.compare(np.zeros(2), np.zeros(2))
    page = show(amend(report, rows=[amend(report.rows[0], name=f"r{n}") for n in range(100_000)]))
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("status")).to_have_text("51 to 100 of 100,000")
    page.get_by_label("Filter rows by name").fill("r99999")
    expect(names(page)).to_have_text(["r99999"])


def test_later_rows_have_their_own_reasons(show, monkeypatch):
    monkeypatch.setattr(table, "REASONS_PER_PACK", 5)
    page = show(reports.video())
    first_page = page.locator("#rows tbody").inner_text()
    page.get_by_label("Filter rows by name").fill("pixels_5")
    expect(names(page)).to_have_text(["pixels_5"])
    names(page).click()
    expect(page.locator("#rows details p")).to_contain_text("max_abs 32 > 10")
    page.get_by_label("Filter rows by name").fill("")
    expect(page.locator("#rows tbody")).to_have_text(first_page, use_inner_text=True)


def test_a_hostile_name_stays_text(show):
    page = show(reports.hostile())
    expect(names(page)).to_have_text([reports.SPELLED])
    page.get_by_role("button", name="Name").click()
    expect(page.locator("#rows details p")).to_be_empty()
    expect(names(page)).to_have_text([reports.SPELLED])
    expect(page.locator("h1")).to_contain_text(reports.SPELLED)
    expect(page.locator("img")).to_have_count(0)


@pytest.mark.parametrize(
    "make", [reports.crash, lambda: new_report("engine", Criteria(), errors=[reports.HOSTILE])]
)
def test_a_hostile_log_or_error_stays_text(show, make):
    page = show(make())
    expect(page.locator("pre").first).to_contain_text("<img src=x onerror=alert(1)></script>")
    expect(page.locator("img")).to_have_count(0)


def test_noise_and_snapshots(show, cli):
    random = np.random.default_rng(0)
    for run, spread in zip("abcde", (1, 1, 1, 1, 100), strict=True):
        Path(run).mkdir()
        for step in range(3):
            np.save(f"{run}/x_{step}.npy", random.normal(1, spread / 1e4, 5000))
    page = show(twinrun.compare("a", "e", noise=["b", "c", "d"]))
    expect(page.locator("#findings")).to_contain_text("x the noise")
    expect(page.locator(".limit")).to_contain_text("largest noise")
    cli("snapshot", "a", "-o", "a.snapshot.json")
    page = show(twinrun.compare("a.snapshot.json", "e", relative_l2=1e-3))
    expect(page.locator("#rows tbody td:last-child").first).to_contain_text("~0.0")
    expect(page.locator("#pictures")).to_have_count(0)


def test_a_detector_has_boxes_on_its_frame_and_a_grid(show):
    page = show(reports.engine())
    expect(page.locator(".slot.pass")).to_have_count(3)
    expect(page.locator(".slot.fail")).to_have_count(3)
    scene = page.locator(".scene").first
    assert sorted(scene.locator("text").all_text_contents()) == ["drifted", "gained", "lost"]
    frame, lost = scene.locator("image").bounding_box(), scene.locator(".lost rect").bounding_box()
    assert (lost["x"] - frame["x"]) / frame["width"] == pytest.approx(0.1, abs=0.02)
    assert (lost["y"] - frame["y"]) / frame["height"] == pytest.approx(0.2, abs=0.02)
    page.get_by_label("baseline", exact=True).uncheck()
    expect(scene.locator(".lost")).to_be_hidden()


def test_the_cure_can_be_copied(show):
    page = show(reports.bisect())
    expect(page.locator("th.cure")).to_have_text("hash-seed")
    button = page.locator("#findings button").first
    button.press("Enter")
    expect(button).to_have_text("Copied")
    assert "PYTHONHASHSEED=0" in page.evaluate("navigator.clipboard.readText()")


def test_the_guilty_line_is_marked(show):
    Path("job.py").write_text(
        "import sys, torch\nx = torch.rand(4)  # <b>\ntorch.save(x, sys.argv[1] + '/x.pt')\n"
    )
    page = show(twinrun.trace([sys.executable, "job.py", "{out}"], dir="traced"))
    expect(page.locator(".source mark")).to_have_text("2x = torch.rand(4)  # <b>")
