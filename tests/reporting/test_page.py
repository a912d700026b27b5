"""Drive the report in real headless Chromium. `opened` fails on any request and on any error of a script."""

import io
import os

import numpy as np
import pytest
from PIL import Image, ImageColor

import foldchunk
from foldchunk.engine.claims import BatchNote, Claims, Membership
from foldchunk.reporting import drawings
from tests.reporting.browser import CHROMIUM, WITHOUT_WEBGL, chromium, opened
from tests.reporting.made_up import write_machine, write_screen

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")

AWKWARD = "</script><b>{{1}}&amp;"


@pytest.fixture(scope="module")
def machine_report(tmp_path_factory):
    job, links = write_machine(folder := tmp_path_factory.mktemp("machine"), names=("core", AWKWARD, "lid"), models=3)
    return job, foldchunk.report(job.outdir, output=folder / "report.html", crosslinks=links)


def column(page, table, place=0):
    return page.locator(f"{table} tbody tr:visible td:nth-child({place + 1})").all_inner_texts()


def pixels(page):
    return np.asarray(Image.open(io.BytesIO(page.locator(".stage:visible").screenshot())).convert("RGB"), int)


def share_of_hue(picture, colour):
    hsv = np.asarray(Image.fromarray(picture.astype(np.uint8)).convert("HSV"), int)
    hue = Image.new("RGB", (1, 1), ImageColor.getrgb(colour)).convert("HSV").getpixel((0, 0))[0]
    return np.mean((abs(hsv[..., 0] - hue) < 3) & (hsv[..., 1] > 100))


def choose_all_but_the_view(page, job):
    """Choose a model, an interface and an order, and read the PAE."""
    page.select_option("select.model", label="rank 2")
    assert page.locator("figure.pae:visible").get_attribute("data-model") == "1"
    assert page.locator('.models tr[aria-selected="true"] .name').inner_text() == "rank 2"
    page.locator(".kinds tbody tr", has_text="core with core").click()
    assert page.locator("figure.pae:visible .chosen").get_attribute("d").count("Z") == 2 * 6

    page.locator(".kinds th", has_text="Contacts").click()
    contacts = list(map(int, column(page, ".kinds", 7)))
    assert contacts == sorted(contacts, reverse=True)
    page.locator(".kinds th", has_text="Contacts").click()
    assert list(map(int, column(page, ".kinds", 7))) == contacts[::-1] != contacts

    plot, pae = page.locator("figure.pae:visible svg"), foldchunk.read_results(job.outdir)[0].models[1].pae()
    size = plot.bounding_box()["width"]
    plot.hover(position={"x": size * 0.985, "y": size * 0.02})
    said = page.locator(".pointed:visible").inner_text().split()
    row, place = int(said[3]) - 1, 6 * 82 + 6 * 66 + int(said[11]) - 1
    assert (said[5], said[13]) == ("core", "lid") and abs(row - 0.02 * len(pae)) < 4
    assert float(said[-2]) == pytest.approx(pae[row, place], abs=0.26)


def test_a_reader_chooses_a_model_an_interface_and_an_order(machine_report):
    job, path = machine_report
    with chromium() as browser, opened(browser, path) as page:
        assert page.locator(".answer").inner_text().endswith(f"2 are supported: core with core, core with {AWKWARD}.")
        assert page.locator("b").count() == 0 and AWKWARD in page.locator(".legend:visible").first.inner_text()
        whole = pixels(page)
        assert all(share_of_hue(whole, colour) > 0.0001 for colour in ("#1f77b4", "#ff7f0e", "#ff00ff"))
        page.uncheck(".show-links")
        page.select_option("select.model", label="rank 3")
        other = pixels(page)
        assert share_of_hue(other, "#ff00ff") < share_of_hue(whole, "#ff00ff") / 5  # Edges blend a few pixels.
        assert 0.001 < np.mean(abs(other - whole) > 100) < 0.05  # the lid
        page.select_option("select.colouring", "plddt")
        assert share_of_hue(pixels(page), "#65cbf3") > 0.01 > share_of_hue(whole, "#65cbf3")
        page.select_option("select.colouring", "chain")
        page.locator(".kinds tbody tr", has_text="core with lid").first.click()
        assert share_of_hue(pixels(page), "#2ca02c") == 0 < share_of_hue(whole, "#2ca02c")  # The other chains fade.
        page.locator(".links tbody tr").first.click()
        assert share_of_hue(pixels(page), "#ff00ff") > 0.0001
        choose_all_but_the_view(page, job)


def test_without_webgl_all_but_the_view_works_and_without_scripts_it_can_be_read(machine_report):
    job, path = machine_report
    with chromium(WITHOUT_WEBGL) as browser:
        with opened(browser, path, width=380) as page:
            assert "WebGL" in page.locator(".stage").inner_text()
            assert page.evaluate("document.documentElement.scrollWidth") <= 380
            choose_all_but_the_view(page, job)
        with opened(browser, path, java_script_enabled=False) as page:
            assert column(page, ".models", 5)[0] == "4 of 5" and page.locator("figure.pae:visible image").count() == 1


def test_a_screen_lists_every_job_and_opens_the_best(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(drawings, "_LONGEST_RIBBON", 0)  # as for large models
    outdir, note = (
        write_screen(tmp_path, 12),
        BatchNote(jobs=dict.fromkeys(["lost", "late"], "alphafold2_multimer_v3"), models=[(1, 0)]),
    )
    with Membership(outdir, "copy", note, restarted=False).held():
        Claims(outdir).mark_failed("lost", "", f"It does not fit. {AWKWARD}")
    with chromium() as browser, opened(browser, foldchunk.report(outdir, output=tmp_path / "report.html")) as page:
        answer = page.locator(".answer").first.inner_text()
        assert answer.startswith("Of 14 jobs, 2 have") and answer.endswith("1 job failed. Not finished: 1 job.")
        assert column(page, "#jobs")[:2] == ["bait_and_prey4", "bait_and_prey2"]
        assert f"Failed: It does not fit. {AWKWARD}" in column(page, "#jobs", 6)[-2:]
        assert page.locator("section.job").count() == 10 and page.locator("h2:visible").inner_text() == "bait_and_prey4"
        assert share_of_hue(best := pixels(page), "#ff7f0e") > 0.01

        page.locator("#jobs th", has_text="Job").click()
        assert column(page, "#jobs") == [*(f"bait_and_prey{number}" for number in range(12)), "late", "lost"]
        for _ in range(2):  # Jobs with no score stay last in either order.
            page.locator("#jobs th", has_text="ipSAE").click()
            assert set(column(page, "#jobs")[-2:]) == {"late", "lost"}
        page.locator("#jobs tr", has_text="bait_and_prey7").press("Enter")
        assert page.locator(".job .answer:visible").inner_text().startswith("The interface of bait with prey7")
        assert (
            page.locator(".stage:visible canvas").count() == 1
            and share_of_hue(pixels(page), "#ff7f0e") > 0.01 < best.std()
        )
