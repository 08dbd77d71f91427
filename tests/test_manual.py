"""The manual's links lead somewhere, and no page or image is left without one."""

import re

from tests.support.packages import TOP

README = TOP / "README.md"
PAGES = sorted((TOP / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link that stays in the project."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return {((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in found}


def test_every_link_has_its_file_and_its_heading():
    broken = [
        (page.name, target.name, anchor)
        for page in (README, TOP / "CONTRIBUTING.md", *PAGES)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page_and_some_page_shows_each_image():
    shown = {target for page in (README, *PAGES) for target, _ in links(page)}
    assert {page.resolve() for page in PAGES} <= {target for target, _ in links(README)}
    assert {image.resolve() for image in (TOP / "docs/images").iterdir()} <= shown
