"""Chromium at the widths of a desk and of a phone, and what must hold of every page."""

import os
import re
import shutil
import sys
from collections.abc import Iterator

from checks import expect, until
from playwright.sync_api import Page, sync_playwright

SITE = "http://127.0.0.1:8080/"
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
OFF_SCREEN = """[...document.querySelectorAll('header *, main td, main dd, main p, main .track, main figure')]
    .filter(it => it.getBoundingClientRect().right > innerWidth + 1 || it.scrollWidth > it.clientWidth + 40)
    .filter(it => it.clientWidth > 0).map(it => it.outerHTML.slice(0, 200))"""


class Viewer:
    def __init__(self, page: Page, width: int, case: str) -> None:
        self.page, self.width, self.case = page, width, case
        self.complaints: list[str] = []
        page.on("request", lambda it: None if it.url.startswith(SITE) else self.complaints.append(it.url))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("console", lambda it: self.complaints.append(it.text) if "Security Policy" in it.text else None)

    def open(self, path: str, status: int = 200) -> None:
        def is_finished() -> bool:
            response = self.page.goto(SITE + path)
            if not response or response.status != status:
                sys.exit(f"FAILED: /{path} is not answered with {status}")
            return not self.page.locator("main[data-unfinished]").count()

        until(f"/{path} to be worked out", is_finished)

    def look(self, name: str) -> None:
        """Takes a screenshot, and checks what must hold of every page."""
        path = os.path.join(sys.argv[1], f"{self.case}-{name}-{self.width}.png")
        self.page.screenshot(path=path, full_page=True, clip={"x": 0, "y": 0, "width": self.width, "height": 4000})
        faults = [*self.complaints, *self.page.evaluate(OFF_SCREEN)]
        faults += re.findall(r"(?<![=\w.])[\d.]+\s?(?:[KMGT]B?|[KMT]iB)\b", self.text("main"))
        self.expect(f"{name} is on the screen, all from here, with memory in one unit", faults, [])

    def text(self, selector: str) -> str:
        return " ".join(" ".join(self.page.locator(selector).all_inner_texts()).split())

    def rows(self, section: str) -> list[list[str]]:
        cells = "rows => rows.map(row => [...row.cells].map(it => it.textContent.replace(/\\s+/g, ' ').trim()))"
        return list(self.page.locator(f"#{section} tbody tr").evaluate_all(cells))

    def follow(self, selector: str, text: str) -> None:
        with self.page.expect_navigation():
            self.page.locator(selector).get_by_role("link", name=text, exact=True).first.click()

    def search(self, words: str) -> None:
        box = self.page.get_by_role("searchbox").last
        box.fill(words)
        with self.page.expect_navigation():
            box.press("Enter")

    def expect(self, what: str, found: object, wanted: object) -> None:
        expect(f"at {self.width} px, {what}", found, wanted)


def viewers(case: str) -> Iterator[Viewer]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for width, height in (1280, 900), (390, 844):
            page = browser.new_page(viewport={"width": width, "height": height})
            page.set_default_timeout(120_000)
            yield Viewer(page, width, case)
        browser.close()
