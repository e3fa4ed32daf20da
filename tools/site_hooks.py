"""MkDocs hooks that put the README and the other files outside `docs/` on the site.

The pages link to each other by their paths in the repository, so that they can be read there too.
On the site, these hooks point the links at the places that the files have there.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
PLACES_ON_SITE = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "CITATION.cff": "CITATION.cff",
    "LICENSE": "licence.md",
    "sample_images/README.md": "samples.md",
    "notebooks": "notebooks.md",
}
PLACES_IN_REPOSITORY = {place: path for path, place in PLACES_ON_SITE.items()}
LINK_TARGET = re.compile(r"(?<=\]\()[^):#\s]+(?=[)#])")
# How a docstring refers to a public name, such as "As in `denoise`" or "`imgpca.fit`".
MENTION = re.compile(r"(?:(?<=[Aa]s in )<code>|<code>imgpca\.)([\w.]+)</code>")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    notebooks = sorted((ROOT / "notebooks").glob("*.ipynb"))
    for notebook in notebooks:
        place = f"notebooks/{notebook.name}"
        files.append(File.generated(config, place, abs_src_path=str(notebook)))
    for path, place in PLACES_ON_SITE.items():
        if path == "notebooks":
            text = _page_of_notebooks(notebooks)
        else:
            text = (ROOT / path).read_text(encoding="utf-8")
        files.append(File.generated(config, place, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    place = page.file.src_uri
    path = PLACES_IN_REPOSITORY.get(place, f"docs/{place}")

    def on_site(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link[0]))
        target_place = PLACES_ON_SITE.get(target, target.removeprefix("docs/"))
        return posixpath.relpath(target_place, posixpath.dirname(place) or ".")

    return LINK_TARGET.sub(on_site, markdown)


def on_page_content(html: str, page: Page, **_: Any) -> str:
    """In the reference, a mention of a public name becomes a link to it."""
    if not page.file.src_uri.startswith("reference/"):
        return html
    return MENTION.sub(r'<autoref identifier="imgpca.\1" optional>\g<0></autoref>', html)


def _page_of_notebooks(notebooks: list[Path]) -> str:
    lines = [
        "# Notebooks",
        "",
        'They are in `notebooks/` in the clone. `pip install ".[notebooks]"` adds what they need.',
        "",
    ]
    for notebook in notebooks:
        lines.append(f"- [{notebook.name}](notebooks/{notebook.name})")
    return "\n".join(lines)
