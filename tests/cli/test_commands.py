import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from conftest import SAMPLES
from file_builders import files_in
from helpers import as_uint8, pack, psnr, unpack, with_noise
from numpy.testing import assert_array_equal
from PIL import Image

import imgpca
from imgpca.codec.format import container
from imgpca.codec.format.metadata import write_members
from imgpca.image.source import Member
from imgpca.image.spec import Spec

NAMES = ("a.png", "sub/b é 猫.PNG")


@pytest.fixture
def folders(tmp_path, photo, gray):
    for name, clean in zip(NAMES, (photo, gray), strict=True):
        imgpca.write(tmp_path / "clean" / name, clean)
        imgpca.write(tmp_path / "noisy" / name, as_uint8(with_noise(clean, 20)))


@pytest.fixture
def digit_folder(tmp_path, digits):
    for number, digit in enumerate(digits[:40]):
        imgpca.write(tmp_path / f"set/{number % 2}/{number:02}.png", digit)


def test_denoise_mirrors_a_folder_and_reports_the_truth(cli, folders):
    run = cli("denoise", "noisy", "--reference", "clean", "--figure", "--json")
    assert (run.code, run.err, files_in("denoised")) == (0, "", list(NAMES))
    for name, record in zip(NAMES, run.records, strict=True):
        clean, result = (imgpca.read(f"{folder}/{name}") for folder in ("clean", "denoised"))
        assert record["psnr"] == pytest.approx(psnr(clean, result))
        assert record["psnr"] > record["input_psnr"] + 4
        assert record["sigma"] == pytest.approx(20, rel=0.12)
        assert Path(record["figure"]) == Path(f"denoised-figures/{name}.png")
        assert imgpca.read(record["figure"]).pixels.std() > 10


def test_compress_decompress_compare_and_info_agree(cli, folders):
    packed = cli("compress", "clean", "-k", 24, "--json").records
    assert cli("decompress", "compressed").code == 0
    assert files_in("decompressed") == list(NAMES)
    for other in ("decompressed", "compressed"):
        compared = cli("compare", "clean", other, "--json").records
        assert [r["psnr"] for r in compared] == pytest.approx([r["psnr"] for r in packed])
    for record, about in zip(packed, cli("info", "compressed", "--json").records, strict=True):
        size = Path(record["output"]).stat().st_size
        assert (
            record["ratio"] == about["ratio"] == imgpca.read(record["input"]).pixels.nbytes / size
        )
        assert (about["k"], about["bytes"]) == (24, size)


def test_the_classic_demonstration(cli):
    noisy, clean = SAMPLES / "noisy/digits.tif", SAMPLES / "clean"
    run = cli("denoise", noisy, "-k", 12, "--reference", clean, "--figure")
    assert run.code == 0
    assert all(text in run.out for text in ("image", "12 of 784", "12.02", "14.86"))
    assert imgpca.read("denoised/digits.tif").shape == (1000, 28, 28)


def test_a_folder_as_one_set(cli, digit_folder):
    names = files_in("set")
    images = [imgpca.read(f"set/{name}") for name in names]
    assert len(cli("denoise", "set", "--mode", "image", "-k", 5, "--json").records) == 40
    assert_array_equal(
        [imgpca.read(f"denoised/{name}") for name in names], imgpca.denoise(images, k=5)
    )

    records = cli("compress", "set", "--together", "-k", 20, "--json").records
    assert files_in("compressed") == ["set.ipca"]
    cli("decompress", "compressed")
    assert files_in("decompressed") == names
    for name, image, record in zip(names, images, records, strict=True):
        assert record["psnr"] == pytest.approx(psnr(image, imgpca.read(f"decompressed/{name}")))


def test_a_set_of_unequal_sizes_gets_one_line(cli, digit_folder):
    imgpca.write("set/odd.png", np.zeros((28, 30), np.uint8))
    run = cli("denoise", "set", "--mode", "image", "-k", 3)
    assert (run.code, run.err.count("\n")) == (1, 1)
    assert "odd.png is 30x28" in run.err
    assert not Path("denoised").exists()


@pytest.mark.parametrize("name", ["../out.png", "/out.png", "a\\..\\..\\out.png", "C:out.png"])
def test_an_archive_cannot_write_outside(cli, digits, name):
    chunks = unpack(imgpca.compress(list(digits[:2]), k=1).data)
    spec = Spec("YX", (1, 1), np.dtype("u1"))
    stored = [Member(one, spec, imgpca.Metadata(format="PNG")) for one in ("fine.png", name)]
    Path("a.ipca").write_bytes(pack([*chunks, container.Chunk(b"srcs", write_members(stored))]))
    run = cli("decompress", "a.ipca")
    assert (run.code, files_in(".")) == (1, ["a.ipca"])
    assert "leads out of the output folder" in run.err


def test_a_jpeg_keeps_its_tags_and_gets_no_second_loss(cli, photo):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(photo).save("a.jpg", exif=exif, icc_profile=b"profile", dpi=(300, 300))
    cli("denoise", "a.jpg", "-k", 9), cli("compress", "a.jpg", "--psnr", 35)
    cli("decompress", "compressed")
    for path in ("denoised/a.jpg", "decompressed/a.jpg.png"):
        with Image.open(path) as image:
            assert (image.getexif()[0x0112], image.info["icc_profile"]) == (6, b"profile")
            assert image.info["dpi"] == pytest.approx((300, 300), abs=0.01)


def test_bad_files_fail_alone(cli, folders):
    Path("clean/cut.png").write_bytes(Path("clean/a.png").read_bytes()[:900])
    Path("clean/empty\x1b[2J.tif").touch()
    Path("clean/notes.txt").write_text("no image")
    Path("clean/._a.png").write_text("no image")
    run = cli("compress", "clean", "-k", 8)
    assert (run.code, files_in("compressed")) == (1, [f"{name}.ipca" for name in NAMES])
    cut, empty = run.err.splitlines()
    assert "cut.png" in cut and "truncated" in cut
    assert r"empty\x1b[2J.tif: the file is empty" in empty


def test_outputs_and_inputs_are_not_overwritten(cli, folders):
    before = Path("clean/a.png").read_bytes()
    Path("out.png").write_bytes(b"mine")
    assert "--overwrite" in cli("denoise", "clean/a.png", "-k", 3, "-o", "out.png").out
    assert Path("out.png").read_bytes() == b"mine"
    assert cli("denoise", "clean/a.png", "-k", 3, "-o", "out.png", "--overwrite").code == 0
    assert imgpca.read("out.png").shape == imgpca.read("clean/a.png").shape
    assert cli("denoise", "clean", "-k", 3, "-o", "clean", "--overwrite").code == 1
    assert (
        cli("denoise", "noisy", "-k", 3, "--reference", "clean", "-o", "clean", "--overwrite").code
        == 1
    )
    assert Path("clean/a.png").read_bytes() == before


def test_an_output_folder_inside_the_input_is_not_read(cli, folders):
    for _ in range(2):
        run = cli("denoise", "clean", "-k", 3, "-o", "clean/out", "--overwrite", "--json")
        assert len(run.records) == 2


def test_an_exact_result_is_null_in_json(cli, folders):
    record = cli("compare", "clean/a.png", "clean/a.png", "--json").records[0]
    assert (record["psnr"], record["rmse"]) == (None, 0)


@pytest.mark.parametrize("text, size", [("3000", 3000), ("3kB", 3000), ("2.5 KiB", 2560)])
def test_sizes_take_units(cli, folders, text, size):
    cli("compress", "clean/a.png", "--max-bytes", text, "-o", "a.ipca")
    assert 0.95 * size <= Path("a.ipca").stat().st_size <= size


@pytest.mark.parametrize(
    "arguments, code, message",
    [
        ("compress clean -k -3", 2, "-k -3 is out of range"),
        ("compress clean -k many", 2, "whole number"),
        ("compress clean -k 3 --keep-variance 0.9", 2, "-k and --keep-variance cannot be"),
        ("compress clean --psnr 30 --ratio 9", 2, "--psnr and --ratio cannot be"),
        ("compress clean --max-bytes big", 2, "200kB"),
        ("compress clean/a.png -o a.png", 2, "wrong extension"),
        ("compress clean/a.png -k 193", 1, "k from 1 to 192"),
        ("denoise nowhere", 2, "does not exist"),
        ("denoise clean/a.png b.png", 2, "put -o before"),
        ("denoise clean/a.png -o b.exr", 2, "wrong extension"),
        ("denoise clean/a.png -o b.png --format tif", 2, "contradicts b.png"),
        ("denoise clean --noise 10", 2, "a level as --sigma"),
        ("denoise clean/a.png --axes NYXC", 1, "--axes NYXC does not fit"),
        ("denoise clean -o one.png", 2, "give a folder"),
        ("denoise clean --format doc", 2, "--format doc is unknown"),
        ("denoise clean --add-noise 5 --reference noisy", 2, "cannot be combined"),
        ("denoise clean/a.png --reference clean/sub", 1, "there is no reference"),
        ("denoise clean --unknown", 2, "--unknown"),
        ("decompress clean", 2, ".ipca"),
        ("decompress clean/a.png", 1, "not an .ipca file"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, folders, arguments, code, message):
    before = files_in(".")
    run = cli(*arguments.split())
    assert (run.code, run.err.count("\n"), files_in(".")) == (code, 1, before)
    assert message in run.err


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from imgpca.cli.main import run; run(['denoise', '--help']);"
        "run(['denoise', 'x', '-k', '0']);"
        "sys.exit(len({'numpy', 'numba', 'matplotlib', 'skimage'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_a_path_that_is_wrong_loads_no_kernels():
    script = (
        "import sys; from imgpca.cli.main import run;"
        "codes = {run([name, 'nowhere']) for name in ('denoise', 'compress', 'analyze', 'fit')};"
        "sys.exit(codes != {2} or len({'numba', 'matplotlib', 'skimage'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_version(cli):
    result = cli("--version")
    assert (result.code, result.out) == (0, f"imgpca {imgpca.__version__}\n")
    assert imgpca.__version__ == metadata.version("imgpca")
