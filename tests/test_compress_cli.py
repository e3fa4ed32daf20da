import io

import numpy as np
from helpers import psnr
from PIL import Image

import imgpca
from imgpca.batch.rival import jpeg_of_size
from imgpca.vectorize.stack import Stack


def test_the_rival_is_the_jpeg_of_the_nearest_size(photo):
    Image.fromarray(photo).save(file := io.BytesIO(), "JPEG", quality=60, optimize=True)
    label, jpeg = jpeg_of_size(Stack(photo[None], "YXC"), len(file.getvalue()) + 3, 255)
    assert f"quality 60: {len(file.getvalue()):,} bytes" in label
    assert f"PSNR {psnr(photo, Image.open(file)):.2f}" in label
    assert np.array_equal(jpeg.to_array(), Image.open(file))
    assert jpeg_of_size(Stack(photo[None].astype("u2")), 5000, 255) is None


def test_bounds_and_efforts_are_flags(cli, photo):
    imgpca.write("a.png", photo)
    flags = "--max-error", 2, "--effort", "fast", "--figure", "--json"
    (record,) = cli("compress", "a.png", *flags).records
    assert np.abs(imgpca.read(record["output"]).pixels.astype(int) - photo).max() == 2
    assert Image.open(record["figure"]).width == 1600  # with the JPEG's panel
