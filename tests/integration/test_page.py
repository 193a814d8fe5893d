"""The HTML report in a real browser."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import twinrun
from tests.integration.browser import chromium
from tests.render import reports
from tests.render.reports import LONG
from twinrun.cli.rendering import render
from twinrun.contract import Criteria
from twinrun.render.html import table
from twinrun.report.document import amend, new_report
from twinrun.report.evidence import SkippedItem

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
    limit = chart.locator(".limit line").bounding_box()["y"]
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


def test_what_has_no_figure_looks_worst_and_sorts_first(show):
    page = show(reports.gaps())
    chart = page.locator(".chart")
    crosses = chart.locator(".cross")
    expect(crosses.locator("title")).to_have_text(
        [f"{LONG}_2: NaN", f"{LONG}_3: shape", f"{LONG}_4: missing"]
    )
    heights = [dot.bounding_box()["y"] + 4 for dot in chart.locator("circle").all()]
    limit = chart.locator(".limit line").bounding_box()["y"]
    assert [height < limit for height in heights] == [False, False, True]
    assert crosses.first.bounding_box()["y"] < min(heights) - 10
    page.get_by_role("button", name="relative_l2").click()
    expect(names(page)).to_have_text([f"{LONG}_{step}" for step in (2, 3, 4, 5, 1, 0)])
    expect(page.locator("#rows tbody td:last-child").first).to_have_text("NaN")


def test_on_a_phone_names_wrap_between_their_parts(show):
    page = show(reports.gaps())
    page.set_viewport_size({"width": 360, "height": 740})
    broken_parts = """holder => [...holder.childNodes].filter(node => {
        const range = new Range();
        range.selectNodeContents(node);
        return node.length && range.getClientRects().length > 1;
    }).length"""
    for name in (names(page).first, page.locator("#findings dt code").first):
        assert name.evaluate(broken_parts) == 0


def test_after_back_the_table_follows_the_search_box(show):
    page = show(reports.video())
    page.get_by_label("Filter rows by name").fill("pixels_5")
    page.goto("about:blank")
    page.go_back()
    expect(page.get_by_label("Filter rows by name")).to_have_value("pixels_5")
    expect(names(page)).to_have_text(["pixels_5"])


def test_a_frame_can_be_enlarged(show):
    page = show(reports.video())
    expect(page.locator("#pictures h2")).to_contain_text("3 of 10 rows")
    picture = page.get_by_alt_text("Difference", exact=True)
    width = picture.bounding_box()["width"]
    page.get_by_role("button", name="Enlarge").last.click()
    assert picture.bounding_box()["width"] > 2 * width
    page.keyboard.press("Escape")
    assert picture.bounding_box()["width"] == width


def test_every_skipped_file_can_be_read(show):
    skipped = [SkippedItem(f"log_{n}.txt", "text", differs=n == 9) for n in range(10)]
    box = show(amend(reports.hostile(), skipped=skipped)).locator(".coverage")
    expect(box.locator("li", has_text="not the same")).to_contain_text("log_9.txt")
    expect(box.get_by_text("log_8.txt")).to_be_hidden()
    box.get_by_text("and 6 more").click()
    expect(box.get_by_text("log_8.txt")).to_be_visible()


def test_light_and_dark(show):
    page = show(reports.video())
    for scheme, colour in (("light", "rgb(247, 247, 245)"), ("dark", "rgb(17, 19, 22)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_many_rows_come_a_page_at_a_time(show):
    report = twinrun.compare(np.zeros(2), np.zeros(2))
    page = show(amend(report, rows=[amend(report.rows[0], name=f"r{n}") for n in range(100_000)]))
    page.get_by_role("button", name="Next").last.click()
    expect(page.get_by_role("status")).to_have_text("51 to 100 of 100,000")
    expect(names(page).first).to_be_in_viewport()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("1 to 50 of 100,000")
    expect(page.get_by_role("button", name="Previous").first).to_be_focused()
    page.get_by_label("Filter rows by name").fill("r99999 ")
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
    expect(page.locator(".totals")).to_contain_text(re.compile(r"run twice\s*6 matched\s*in a"))
    page.locator('a[href="#detections"]').click()
    expect(page.locator("#changes tr")).to_have_count(9)
    expect(page.locator("#changes tr").last).to_be_visible()
    page.get_by_label("baseline", exact=True).uncheck()
    expect(scene.locator(".lost")).to_be_hidden()


def test_the_guilty_layer_stands_out_and_is_named(show):
    report = reports.located()
    page = show(report)
    bars = page.locator("#layers .bars line")
    expect(bars).to_have_count(len(report.layers))
    tops = [float(bar.get_attribute("y2")) for bar in bars.all()]
    guilty = bars.nth(tops.index(min(tops)))
    expect(guilty).to_have_class("fail")
    expect(guilty).to_contain_text("block2.upsample: own error")
    expect(page.locator(".pole")).to_have_attribute("x1", guilty.get_attribute("x1"))
    expect(page.locator(".flag .wide")).to_have_text("block2.upsample")
    expect(page.locator("#layers tr.blamed")).to_contain_text("block2.upsample")
    expect(page.get_by_role("heading", name="Error by layer")).to_have_count(1)


def test_each_side_of_a_fork_reads_whole_with_its_token_marked(show):
    page = show(reports.forked())
    fork = page.locator(".fork").first
    sides = ["baseline the sky is blue today", "candidate the sky was <b> then"]
    expect(fork.locator("p")).to_have_text(sides)
    expect(fork.locator("mark")).to_have_text(["is", "was"])
    expect(page.locator("#rows th").last).to_have_text("leaders changed")
    expect(page.locator("#rows tbody td").last).to_have_text("1")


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
    page.locator("#findings").get_by_role("button", name="Copy").click()
    command = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    cure = ["twinrun", "repeat", "--control", "seed"]
    assert command == [*cure, "--", sys.executable, "job.py", "{out}"]
    expect(page.locator(".source mark")).to_have_text("2x = torch.rand(4)  # <b>")
