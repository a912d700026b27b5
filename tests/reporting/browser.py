"""Open a report in headless Chromium, with WebGL drawn in software."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
WITH_WEBGL, WITHOUT_WEBGL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"], ["--disable-3d-apis"]


@contextmanager
def chromium(flags=WITH_WEBGL):
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser:
        yield browser


@contextmanager
def opened(browser, path, width=1200, **options):
    """Yield the page once it has drawn its first job. Afterwards, fail if it made any request or had any error."""
    with browser.new_context(viewport={"width": width, "height": 900}, reduced_motion="reduce", **options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("data:") or faults.append(request.url))
        page.goto(path.absolute().as_uri())
        if options.get("java_script_enabled", True):
            page.wait_for_selector("section.job tr[data-model][aria-selected]", state="attached")
        yield page
        assert faults == [path.absolute().as_uri()]
