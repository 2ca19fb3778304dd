"""The manual's links and paths lead somewhere, and the README leads to every page."""

from __future__ import annotations

import re
from pathlib import Path

from pages import PAGES, ROOT


def prose_of(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links_of(page: Path) -> list[tuple[Path, str]]:
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`[^`\n]*`", "", prose_of(page)))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in links]


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere() -> None:
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_the_paths_that_are_named_exist() -> None:
    pattern = r"[` ]((?:src|tests|bench|examples|scripts|include|docs)/[\w./-]*\w)"
    named = {path for page in PAGES for path in re.findall(pattern, prose_of(page))}
    assert len(named) > 20
    assert [path for path in sorted(named) if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page() -> None:
    reached = [PAGES[0].resolve()]
    for page in reached:
        reached += {file for file, _ in links_of(page) if file.suffix == ".md" and file not in reached}
    assert [page.name for page in PAGES if page.resolve() not in reached] == []
