import re
import shlex
import shutil
from pathlib import Path

import pytest

import imgpca

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands(block):
    """The imgpca commands in a shell block. Installing and benchmarking are left out."""
    for command in re.split(r"&&|\n", block):
        program, *arguments = shlex.split(command, comments=True) or [""]
        if program.endswith("imgpca"):
            yield arguments


@pytest.fixture(scope="module")
def small_samples(tmp_path_factory):
    """The samples at half their size, on which the examples run four times as fast."""
    folder = tmp_path_factory.mktemp("samples")
    for path in (ROOT / "sample_images").glob("*/*"):
        picture, target = imgpca.read(path), folder / path.parent.name / path.name
        halved = tuple(slice(None, None, 2 if axis in "YX" else 1) for axis in picture.axes)
        target.parent.mkdir(exist_ok=True)
        imgpca.write(target, picture.pixels[halved], axes=picture.axes)
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, cli, small_samples):
    shutil.copytree(small_samples, "sample_images")
    for language, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(block, page.name, "exec"), {})
        else:
            for arguments in commands(block):
                outcome = cli(*arguments)
                assert outcome.code == 0, outcome.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], anchor
