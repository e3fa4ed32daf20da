import re
import shlex
import shutil
from pathlib import Path

import pytest

import imgpca

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PYTHON_IN_SHELL = re.compile(r"python - <<'EOF'\n(.*)EOF\n", re.DOTALL)


def commands(block):
    """The imgpca commands in a shell block. Installing and benchmarking are left out."""
    for command in re.split(r"&&|\n", block):
        program, *arguments = shlex.split(command, comments=True) or [""]
        if program.endswith("imgpca"):
            yield arguments


@pytest.fixture(scope="module")
def small_samples(tmp_path_factory):
    """The samples at half their size and with fewer digits, so that the examples run quickly."""
    folder = tmp_path_factory.mktemp("samples")
    for path in (ROOT / "sample_images").glob("*/*"):
        picture, target = imgpca.read(path), folder / path.parent.name / path.name
        halved = tuple(slice(None, None, 2 if axis in "YX" else 1) for axis in picture.axes)
        few = tuple(slice(300 if axis == "N" else None) for axis in picture.axes)
        target.parent.mkdir(exist_ok=True)
        imgpca.write(target, picture.pixels[halved][few], axes=picture.axes)
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, cli, small_samples):
    shutil.copytree(small_samples, "sample_images")
    for language, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if page == TUTORIAL and language == "python":
            continue  # it has a test of its own
        if script := PYTHON_IN_SHELL.fullmatch(block):
            exec(compile(script[1], page.name, "exec"), {})
        elif language == "python":
            exec(compile(block, page.name, "exec"), {})
        else:
            for arguments in commands(block):
                outcome = cli(*arguments)
                assert outcome.code == 0, outcome.err


def test_the_tutorial_prints_what_its_comments_say(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    blocks = BLOCK.findall(TUTORIAL.read_text(encoding="utf-8"))
    program = "".join(block for language, block in blocks if language == "python")
    exec(compile(program, TUTORIAL.name, "exec"), {})
    printed = capsys.readouterr().out.splitlines()
    comments = re.findall(r"^print\(.*  # (.*)", program, re.MULTILINE)
    for line, comment in zip(printed, comments, strict=True):
        assert line in comment


def test_every_page_is_on_the_site():
    listed = re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"))
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in (ROOT / "docs").rglob("*.md")]
    assert set(pages) <= set(listed)


def test_every_public_name_is_in_the_reference():
    pages = (ROOT / "docs" / "reference").glob("*.md")
    reference = "".join(page.read_text(encoding="utf-8") for page in pages)
    plots = [f"plot.{name}" for name in imgpca.plot.__all__]
    public = {*imgpca.__all__, *plots, "open", "zarr.Codec", "pillow"} - {"plot"}
    assert set(re.findall(r"^::: imgpca\.(.*)", reference, re.MULTILINE)) == public


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], anchor
