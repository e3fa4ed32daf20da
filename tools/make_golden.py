"""Add a small file for each path of the codec to tests/golden, with a digest of its pixels.

    python -m tools.make_golden

Files that are there already stay as they are: every later release must open them.
"""

import hashlib
import io
import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import zarr
from PIL import Image

import imgpca
from imgpca import limits
from imgpca.image.picture import Header, TiffLayout
from imgpca.zarr import Codec

ROOT = Path(__file__).parents[1]
GOLDEN = ROOT / "tests" / "golden"
PATCHED = GOLDEN / "patched.zarr"


def digest(pixels: np.ndarray | list[np.ndarray]) -> str:
    if isinstance(pixels, list):
        return "; ".join(map(digest, pixels))
    little = pixels.astype(pixels.dtype.newbyteorder("<"))
    return f"{pixels.dtype.name} {pixels.shape} {hashlib.sha256(little.tobytes()).hexdigest()[:16]}"


def files(model: imgpca.Model) -> Iterator[tuple[str, bytes]]:
    def packed(image: np.ndarray | imgpca.Picture, **options: object) -> bytes:
        return imgpca.compress(image, **options).data

    def sample(name: str) -> np.ndarray:
        return imgpca.read(ROOT / "sample_images" / "clean" / name).pixels

    rng = np.random.default_rng(0)
    photo = sample("astronaut.png")[30:105, 100:201]
    digits = sample("digits.tif")[:4]
    small = photo[20:43, 30:61]
    gray = sample("camera.png")[:150, :137]
    cube = small[::2, ::2] @ rng.random((3, 7)) * 50 + rng.normal(0, 30, (12, 16, 7))

    for effort in ("fast", "normal", "best"):
        yield f"adaptive-{effort}", packed(photo, psnr=33, effort=effort)
    yield "adaptive-large-blocks", packed(gray, psnr=30, mode="adaptive")
    yield "adaptive-fine", packed(small[..., 0] / 255, psnr=80, mode="adaptive")
    frames = np.stack([np.roll(small, shift, 1) for shift in (0, 0, 2)])
    yield "adaptive-frames", packed(frames, psnr=32, mode="adaptive", axes="NYXC")
    yield "adaptive-bounded", packed(small, max_error=5, mode="adaptive")
    yield (
        "spectral",
        packed(cube.astype("u2").transpose(2, 0, 1), psnr=50, mode="spectral", axes="CYX"),
    )
    with patch.multiple(limits, TILE_AREA=64**2):
        yield "adaptive-tiles", packed(photo, psnr=26, mode="adaptive")
        yield "pixel-tiles", packed(photo[..., 0] > 128, max_error=0)

    yield "top-k-patch", packed(small, k=5)
    yield "top-k-rows", packed(small[..., 0].astype("i2") - 99, k=3, mode="rows")
    yield "top-k-image", packed(digits, k=2, mode="image")
    yield "top-k-spectral", packed(cube.astype("f4"), k=2, axes="YXC")
    corners = gray[100:140:2, 60:64].reshape(20, 2, 2) / 25
    yield "model-one-window", packed(corners[0], model=model)
    yield "model", packed(corners, model=model, axes="NYX")

    yield "pixel-few-levels", packed(digits, psnr=30, mode="pixel", axes="NYX")
    yield "pixel-colour-levels", packed(small // 64 * 85, max_error=0)
    yield "pixel-matching", packed(digits, max_error=0, axes="NYX")
    yield "pixel-colour-matching", packed(small.repeat(6, 1)[:8] // 8, max_error=0)
    yield "pixel-rounded", packed(cube[..., 0], max_error=0.5, mode="pixel")
    yield "pixel-one", packed(np.array([[-1.5]]), max_error=0)
    for dtype in map(np.dtype, ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]):
        values = np.frombuffer(rng.bytes(30 * dtype.itemsize), dtype).reshape(5, 6)
        yield f"lossless-{dtype.name}", packed(values, max_error=0)
    yield "lossless-photo", packed(small, max_error=0)

    holed = np.dstack([small, small[..., 0] // 64]).astype("f4")
    holed[:4, :9, :3] = np.nan
    holed[9, 9, 1] = -np.inf
    holed[12:, 3, 2] = -9999
    yield "gaps-and-alpha", packed(holed, psnr=30, nodata=-9999, mode="adaptive")
    yield "nodata", packed(digits[0] // 8, psnr=42, nodata=1, mode="adaptive")
    film = np.stack([photo[n : n + 20, :30, :2] for n in range(6)]).reshape(3, 2, 20, 30, 2)
    yield "own-axes", packed(film.transpose(0, 4, 1, 3, 2), psnr=30, axes="ZCTXY")
    yield "masked", packed(np.ma.masked_greater(np.dstack([small, small[..., 0]]), 200), psnr=30)
    with patch.multiple(limits, HELD_BYTES=0, CHUNK_VALUES=2**11):
        with patch.multiple(limits, TILE_AREA=64**2):
            yield "grid", packed(np.stack([gray, gray[::-1]]), psnr=24, axes="TYX")
        yield "parts", packed(np.tile(digits, (2, 1, 1)), psnr=25, axes="NYX")
    cards = "".join(card.ljust(80) for card in (f"{'SIMPLE  =':<29}T", "OBJECT  = 'M 1'", "END"))
    header = Header("YX", small.shape[:2], {"dataset": b"PRIMARY", "cards": cards.encode()})
    about = imgpca.Metadata(format="FITS", header=header, history=("flat-fielded",))
    yield "header", packed(imgpca.Picture(small[..., 0], metadata=about), max_error=0)
    layout = TiffLayout("YX", small.shape[:2], "uint8", "YX", 1, tile=(16, 16))
    about = imgpca.Metadata(
        format="TIFF",
        tiff_layout=replace(layout, overviews=((12, 16),), cloud_optimised=True),
        labels=True,
        sidecars=(("{stem}.{world}", b"10\n0\n0\n-10\n5\n5\n"),),
    )
    yield "map", packed(imgpca.Picture(small[..., 0] // 64, metadata=about))
    yield from _later_files(photo, gray, digits, rng)


def _later_files(
    photo: np.ndarray, gray: np.ndarray, digits: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, bytes]]:
    def packed(image: object, **options: object) -> bytes:
        return imgpca.compress(image, **options).data

    yield "perceptual", packed(photo, tune="perceptual", max_bytes=1500)
    yield "perceptual-gray", packed(gray[:70, 40:110] / 255, tune="perceptual")
    photons = imgpca.NoiseModel(3.0, (1.0,), (0.0,))
    counts = rng.poisson(np.geomspace(0.1, 300, 48), (2, 36, 48)).astype("u2")
    counts[0, 9, 40] = 60000
    yield "noise-counts", packed(counts, noise_error=0.5, noise=photons, axes="NYX")
    speckle = imgpca.NoiseModel(9.0, (0.0,), (1.0,), quadratics=(0.1,))
    bands = (photo[:20, :40, :2] * rng.gamma(10, 0.1, (20, 40, 2))).astype("f4")
    yield "noise-speckle", packed(bands, noise_error=1, noise=speckle, alpha=False)
    yield "noise-pixel", packed(bands[..., 0], noise_error=0.5, sigma=0.01, mode="pixel")
    page = np.full((60, 70, 3), (250, 240, 230), "u1")
    page[35:55, 35:65] = photo[20:40, 30:60].clip(60, 200)
    yield "flat-and-span", packed(page, psnr=32, mode="adaptive")
    yield (
        "stacked",
        packed(digits[:, 6:20, 8:20].repeat(2, 0), psnr=25, mode="adaptive", axes="NYX"),
    )
    yield "palette", packed(photo[:40, :50] // 50 * 50, max_error=0)
    yield "palette-frames", packed(digits // 64, max_error=0, axes="NYX")
    with patch.multiple(limits, MIN_FAST_VALUES=0):
        fast = {"max_error": 0, "effort": "fast"}
        yield "fast-frames", packed(counts[:, :20], axes="NYX", **fast)
        yield "fast-levels", packed(photo[:24, :30] // 8 * np.int16(-16), **fast)
        yield "fast-floats", packed(bands - 99, alpha=False, **fast)
    with patch.multiple(limits, TILE_AREA=64**2):
        holed = np.ma.masked_greater(np.dstack([photo, photo[..., 0] // 128]), 250)
        named = imgpca.Picture(holed, metadata=imgpca.Metadata(dpi=(300, 300)))
        yield "indexed", packed(named, psnr=26)
    webp = io.BytesIO()
    Image.fromarray(photo[:32, :48]).save(webp, "WEBP", quality=20)
    yield "kept-file", packed(io.BytesIO(webp.getvalue()))
    yield "loss-in-header", packed(counts[1], max_error=3, nodata=0)
    sigmas = np.full((2, 45, 53, 2), 200.0)
    sigmas[0, 28:, 36:, 0] = 2
    sigmas[0, :18, 16:34, 1] = 2
    sigmas[1, 16:34, :18, 0] = 2
    ramp = 5000 + 3 * np.arange(53)[:, None]
    quiet_patches = np.random.default_rng(1).normal(ramp, sigmas).astype("u2")
    options = {"noise_error": 3, "mode": "adaptive", "axes": "NYXC", "alpha": False}
    yield "listed-cells", packed(quiet_patches, **options)
    waves = (photo[:12, :31, :2] * np.exp(0.2j * np.arange(31))[:, None]).astype("c8")
    yield "complex", packed(waves)

    pair = imgpca.read(ROOT / "sample_images" / "clean" / "digits.tif").pixels[:2]
    with tempfile.TemporaryDirectory() as folder:
        for name, image in zip("abcd", (*pair, np.rot90(pair[0][:20]), pair[1]), strict=True):
            imgpca.write(Path(folder, f"{name}.png"), image)
        yield "several-sizes", imgpca.compress(folder, psnr=30).data


def patched_values() -> np.ndarray:
    values = np.zeros((24, 30), "u2")
    values[2:20, 3:] = 1000 + np.random.default_rng(0).integers(0, 200, (18, 27))
    return values


def write_patched_zarr() -> None:
    """A chunk that two writes have made, within 5 of `patched_values`."""
    values = patched_values()
    layout = {"shape": values.shape, "chunks": values.shape, "dtype": values.dtype}
    array = zarr.create_array(PATCHED, serializer=Codec(max_error=5), compressors=None, **layout)
    array[2:11, 3:] = values[2:11, 3:]
    array[11:20, 3:] = values[11:20, 3:]


def main() -> None:
    model = imgpca.Model.load(GOLDEN / "model-1.npz")
    index = GOLDEN / "digests.json"
    digests = json.loads(index.read_text()) if index.exists() else {}
    for name, data in files(model):
        if f"{name}.ipca" not in digests:
            (GOLDEN / f"{name}.ipca").write_bytes(data)
            digests[f"{name}.ipca"] = digest(imgpca.decompress(data, model=model))
    index.write_text(json.dumps(digests, indent=1) + "\n")
    if not PATCHED.exists():
        write_patched_zarr()


if __name__ == "__main__":
    main()
