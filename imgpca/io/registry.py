"""The file formats, and the files in a folder that have one. Nothing heavy is imported."""

import os
import re
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from imgpca.errors import InputError, OptionError
from imgpca.locations import Location, reading

START_BYTES = 4096  # by which a file's format is told
GZIP = b"\x1f\x8b"


class Format(NamedTuple):
    """`signature` matches the start of a file, or that of its header file if it has one.

    A format that is a `folder` is known by any of these names in it.
    The names of `sidecars` and `header_files` are patterns, which `beside` fills in.
    """

    name: str
    module: str  # relative to io.formats, unless it has a dot
    suffixes: str
    signature: bytes
    writable: bool = True
    folder: tuple[str, ...] = ()
    extra: str = ""  # that installs its library
    sidecars: tuple[str, ...] = ()
    header_files: tuple[str, ...] = ()
    gzipped: bool = False

    def load(self) -> Any:
        package = "" if "." in self.module else "imgpca.io.formats."
        try:
            return import_module(package + self.module)
        except ModuleNotFoundError as error:
            if not self.extra:
                raise
            raise InputError(
                f"{self.name} files need the package {error.name}; run pip install "
                f"'imgpca[{self.extra}]'"
            ) from error

    @property
    def suffix(self) -> str:
        return self.suffixes.split()[0]

    @property
    def companions(self) -> tuple[str, ...]:
        """The patterns of all the files that may lie beside one of this format."""
        return self.header_files + self.sidecars

    def in_gzip(self, suffixes: str) -> "Format":
        return self._replace(suffixes=suffixes, gzipped=True)


AUXILIARY = "{name}.aux.xml"
OVERVIEWS = "{name}.ovr"  # which GDAL reads with any file that can have an .aux.xml
WORLD_FILES = ("{stem}.{world}", "{name}w", "{stem}.wld", "{stem}.prj", AUXILIARY)
GIS_FILES = (*WORLD_FILES, "{name}.msk", "{name}.vat.dbf", "{stem}.rpb", "{stem}_rpc.txt")
BIDS_FILES = ("{stem}.bval", "{stem}.bvec", "{stem}.json")

PACKED = Format("IPCA", "ipca", ".ipca", rb"\x89PCA")
TIFF = Format("TIFF", "tiff", ".tif .tiff .btf", rb"II[*+]\0|MM\0[*+]", sidecars=GIS_FILES)
PNG = Format("PNG", "png", ".png .apng", rb"\x89PNG\r\n\x1a\n", sidecars=WORLD_FILES)
JPEG = Format("JPEG", "jpeg", ".jpg .jpeg .jpe .jfif .mpo", rb"\xff\xd8\xff", sidecars=WORLD_FILES)
JPEG_XL = Format("JPEG XL", "jpegxl", ".jxl", rb"\0\0\0\x0cJXL |\xff\x0a")
FITS = Format("FITS", "fits", ".fits .fit .fts .fz", rb"SIMPLE  =", extra="fits")
# Old MRC files have no stamp. Their sizes, mode and order of axes tell, in either byte order.
OLD_MRC = rb"(..\0\0){3}.\0\0\0.{48}([\1-\3]\0\0\0){3}|(\0\0..){3}\0\0\0.{49}(\0\0\0[\1-\3]){3}"
MRC = Format("MRC", "mrc", ".mrc .mrcs .map .rec .st", rb".{208}MAP[ \0]", extra="mrc")
GZIPPED_MRC = MRC.in_gzip(".mrc.gz .map.gz")
NIFTI = Format(
    "NIfTI", "nifti", ".nii", rb".{344}n\+1\0|.{4}n\+2\0", extra="nifti", sidecars=BIDS_FILES
)
DICOM = Format("DICOM", "dicom", ".dcm .dicom .ima", rb".{128}DICM", writable=False, extra="dicom")
ENVI = Format(
    "ENVI",
    "envi",
    ".img .bsq .bil .bip .dat .raw",
    rb"(\xef\xbb\xbf)?\s*(?i:ENVI)\s",
    sidecars=(AUXILIARY,),
    header_files=("{name}.hdr", "{stem}.hdr"),
)
ZARR = Format(
    "Zarr", "zarr", ".zarr", rb"(?!)", folder=("zarr.json", ".zgroup", ".zarray"), extra="zarr"
)
# Most raw files begin as a TIFF does, and `_raw_format` tells those apart.
DNG = Format("DNG", "raw", ".dng", rb"(?!)", extra="raw")
CAMERA_RAW = Format(
    "Camera raw",
    "raw",
    ".cr2 .cr3 .crw .nef .nrw .arw .sr2 .srf .raf .orf .ori .rw2 .rwl .pef .srw "
    ".3fr .fff .iiq .mos .mef .mrw .erf .dcr .kdc",
    rb"II\*\0....CR\x02|....ftypcrx |II....HEAPCCDR|FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0|\0MRM",
    writable=False,
    extra="raw",
)
HDF5 = Format(
    "HDF5", "hdf5", ".h5 .hdf5 .he5 .hdf", rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n", extra="hdf5"
)
JP2 = Format("JPEG 2000", "jpeg2000", ".jp2", rb"\0\0\0\x0cjP  ", sidecars=WORLD_FILES)
ND2 = Format("ND2", "nd2", ".nd2", rb"\xda\xce\xbe\x0a", writable=False, extra="nd2")
OLD_ND2_END = b"LABORATORY IMAGING ND BOX MAP 00"  # and an offset; such a file begins as a JP2
FORMATS = [
    DICOM,  # whose preamble may be that of a TIFF
    PNG,
    JPEG,
    *(DNG, CAMERA_RAW),
    TIFF,
    Format("WEBP", "webp", ".webp", rb"RIFF....WEBP"),
    Format("AVIF", "avif", ".avif", rb"....ftyp(avi[fs]|m[is]f1(....){1,8}avi[fs])"),
    Format("HEIF", "heif", ".heic .heif .hif", rb"....ftyp(he[iv][cxms]|m[is]f1)"),
    JPEG_XL,
    JP2,
    Format("J2K", "j2k", ".j2k .j2c", rb"\xff\x4f\xff\x51"),
    Format("BMP", "bmp", ".bmp", rb"BM.{12}.\0\0\0"),
    Format("GIF", "gif", ".gif", rb"GIF8[79]a"),
    Format("PPM", "netpbm", ".pbm .pgm .ppm .pnm", rb"P[1-6]\s"),
    Format("NPY", "npy", ".npy", rb"\x93NUMPY"),
    ZARR,
    HDF5,
    *(FITS, FITS.in_gzip(".fits.gz .fit.gz")),
    *(MRC, GZIPPED_MRC),
    *(NIFTI, NIFTI.in_gzip(".nii.gz")),
    ENVI,
    ND2,
    Format("CZI", "czi", ".czi", rb"ZISRAWFILE", writable=False, extra="czi"),
    Format("LIF", "lif", ".lif", rb"p\0\0\0....\*", writable=False, extra="lif"),
    PACKED,
]
# So that a refusal can say what a sound file is: the start of it, or of the .hdr file beside it.
NOT_READ = {
    "netCDF-3": rb"CDF[\1\2\5]",
    "HDF4": rb"\x0e\x03\x13\x01",
    "NIfTI or Analyze in two files": rb"\x5c\x01\0\0|\0\0\x01\x5c|.{4}ni2\0",
    "ESRI's raster with a .hdr file": rb"(?i)(.*\s)?nrows\s+\d",
    "ERDAS Imagine": rb"EHFA_HEADER_TAG",
    "NRRD": rb"NRRD000",
    "OpenEXR": rb"v/1\x01",
    "PAM or PFM": rb"P[7Ff]\s",
    "JPEG XR": rb"II\xbc",
    "Photoshop's format": rb"8BPS",
    "DICOM without its file header": rb"([\2\x08]\0[\0-\x16]\0|\0\x08\0.)(UL|OB|CS|UI|.\0\0\0)",
}
PACKINGS = {"ZIP": b"PK\3\4", "gzip": GZIP, "bzip2": b"BZh", "xz": b"\xfd7zXZ"}
# Files of many other kinds end like this, so in a folder their content decides.
VAGUE_SUFFIXES = {".img", ".dat", ".raw", ".map", ".rec", ".st", ".ima", ".hdf", ".fit", ".fz"}
CONVERTED_SUFFIX = ".ome.tif"  # for the results of a format that is only read


def suffix_of(path: PurePath) -> str:
    """In lower case; that of a.nii.gz is .nii.gz."""
    suffix = path.suffix.lower()
    return "".join(path.suffixes[-2:]).lower() if suffix == ".gz" else suffix


def without_suffix(path: Path) -> Path:
    return path.with_name(path.name[: -len(suffix_of(path)) or None])


def beside(path: Path, pattern: str) -> Path:
    """The path of a companion file, such as a.tfw for a.tif and "{stem}.{world}"."""
    return path.with_name(pattern.format_map(_name_parts(path)))


def _name_parts(path: Path) -> dict[str, str]:
    suffix = suffix_of(path)
    world = f"{suffix[1:2]}{suffix[-1:]}w"  # as .tfw is for .tif
    return {"name": path.name, "stem": without_suffix(path).name, "world": world}


def find_beside(path: Path, patterns: Collection[str]) -> dict[str, Path]:
    """The files that exist, by their patterns. Their endings may be in capitals."""
    parts = _name_parts(path)
    stem = parts["stem"]
    # As text, since a folder run tries dozens of names for each file, and paths are slow to make.
    start = str(path).removesuffix(path.name) + stem
    found = {}
    for pattern in patterns:
        ending = pattern.format_map(parts).removeprefix(stem)
        for spelling in (ending, ending.upper()):
            is_file = os.path.isfile(start + spelling)  # noqa: PTH113 - a name may be too long
            if is_file and stem + spelling != path.name:
                found[pattern] = path.with_name(stem + spelling)
                break
    return found


def image_formats(to_write: bool = False) -> dict[str, Format]:
    """By extension: every format but `.ipca`, or those of them that can be written."""
    formats: dict[str, Format] = {}
    for format in FORMATS:
        if format is not PACKED and (format.writable or not to_write):
            formats |= dict.fromkeys(format.suffixes.split(), format)
    return formats


def format_of_content(location: Location) -> Format:
    """The format of a file by its first bytes, or of a folder by the files in it."""
    if isinstance(location, Path) and location.is_dir():
        format = folder_format(location) or (DICOM if series_in(location) else None)
        if format is None:
            raise InputError(f"{location} is a folder, not an image; give the files in it")
        return format
    start = _start_of(location)
    # Headerless values may begin with anything, so a header file beside them comes first.
    bare_suffixes = ("", *ENVI.suffixes.split())
    may_be_bare = isinstance(location, Path) and suffix_of(location) in bare_suffixes
    if may_be_bare and _has_envi_header(location):
        return ENVI
    is_gzipped = start.startswith(GZIP)
    if is_gzipped:
        with suppress(zlib.error):
            start = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(start, START_BYTES)

    format = _format_by_signature(start, is_gzipped)
    if format is TIFF:
        return _raw_format(location) or TIFF
    if format is JP2 and OLD_ND2_END in _end_of(location):
        return ND2
    if format is not None:
        return format
    if re.match(ENVI.signature, start):
        raise InputError("the file is an ENVI header; give the data file beside it")
    if _has_envi_header(location):
        return ENVI
    if _is_hdf5_after_long_block(location):
        return HDF5
    if re.match(OLD_MRC, start, re.DOTALL):
        return GZIPPED_MRC if is_gzipped else MRC
    if start and isinstance(location, Path) and suffix_of(location) in CAMERA_RAW.suffixes.split():
        return CAMERA_RAW  # LibRaw knows some cameras only by the size of their files
    for name, signature in PACKINGS.items():
        if _start_of(location).startswith(signature):
            raise InputError(f"the file is packed with {name}; unpack it first")
    raise _unknown_format(start, _header_starts(location) if may_be_bare else [])


def _unknown_format(start: bytes, header_starts: list[bytes]) -> InputError:
    for name, signature in NOT_READ.items():
        if any(re.match(signature, text, re.DOTALL) for text in (start, *header_starts)):
            return InputError(
                f"{name} is not read; convert the file to TIFF, HDF5 or one .nii file"
            )
    if header_starts:
        return InputError("the .hdr file beside it does not begin with ENVI; save that as UTF-8")
    cause = "the file is not an image of a known format" if start else "the file is empty"
    return InputError(f"{cause}; replace it, or save it as PNG or TIFF")


def _format_by_signature(start: bytes, is_gzipped: bool) -> Format | None:
    for format in FORMATS:
        is_candidate = not format.header_files and format.gzipped == is_gzipped
        if is_candidate and re.match(format.signature, start, re.DOTALL):
            return format
    return None


def _raw_format(location: Location) -> Format | None:
    """For a file that begins as a TIFF. Read as one, a raw file would give its thumbnail."""
    from imgpca.io.tiff_tags import raw_signs

    by_suffix = image_formats().get(suffix_of(location)) if isinstance(location, Path) else None
    with reading(location) as file:
        signs = raw_signs(file)
    if signs.has_raw_image and signs.is_dng:
        return DNG
    if signs.has_raw_image and signs.names_camera and by_suffix is not TIFF:
        return CAMERA_RAW
    if by_suffix in (DNG, CAMERA_RAW):
        return by_suffix  # whose reader will say what is wrong
    return None


def _is_hdf5_after_long_block(location: Location) -> bool:
    """The user's block before HDF5's signature may have any power of two as its length."""
    offset = START_BYTES
    with reading(location) as file:
        size = file.seek(0, os.SEEK_END)
        while offset < size:
            file.seek(offset)
            if re.match(HDF5.signature, file.read(8)):
                return True
            offset *= 2
    return False


def _header_starts(location: Location) -> list[bytes]:
    found = find_beside(location, ENVI.header_files) if isinstance(location, Path) else {}
    return list(map(_start_of, found.values()))


def _has_envi_header(location: Location) -> bool:
    return any(re.match(ENVI.signature, start) for start in _header_starts(location))


def _start_of(location: Location) -> bytes:
    with reading(location) as file:
        return file.read(START_BYTES)


def _end_of(location: Location) -> bytes:
    with reading(location) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - START_BYTES, 0))
        return file.read()


def recognised(path: Path) -> Format | None:
    """The format of a file; None if it has none, or cannot be read."""
    with suppress(InputError, OSError):
        return format_of_content(path) if path.is_file() else None
    return None


def format_named(name: str | None) -> Format | None:
    return next((format for format in FORMATS if format.name == name), None)


def folder_format(folder: Path) -> Format | None:
    """The format of a folder that is one image; None for a folder of files."""
    for format in FORMATS:
        # Listing the folder would be slow, since this may be asked for each of its files.
        if any(os.path.lexists(folder / name) for name in format.folder):
            return format
    return None


def is_folder_of_files(path: Path) -> bool:
    return path.is_dir() and not folder_format(path)


def series_in(folder: Path) -> list[Path]:
    """The DICOM images in a folder, if they are the slices of one volume; otherwise none."""
    return _series_among(_listing(folder)[1])


def _series_among(files: Collection[Path]) -> list[Path]:
    suffixes = DICOM.suffixes.split()
    candidates = [path for path in files if _is_wanted(path, suffixes)]
    try:
        return list(DICOM.load().slices_among(candidates)) if candidates else []
    except Exception:  # taken one by one, the file at fault says what is wrong
        return []


def format_of_suffix(suffix: str) -> Format:
    """The format to write for an extension, with or without its dot."""
    formats = image_formats(to_write=True) | {PACKED.suffixes: PACKED}
    found = formats.get("." + suffix.lower().lstrip("."))
    if found is None:
        raise OptionError(
            f"the extension {suffix!r} is not that of a format that can be written; "
            f"use one of {', '.join(formats)}"
        )
    return found


def files_of(path: Path) -> list[Path]:
    """The file itself, the slices of a series, or all the files of a format that is a folder."""
    if not path.is_dir():
        return [path]
    slices = [] if folder_format(path) else series_in(path)
    return slices or sorted(file for file in path.rglob("*") if file.is_file())


def companions_of(image: Path) -> dict[str, Path]:
    """The header files and sidecars that are read with an image, by their patterns."""
    format = recognised(image)
    if format is None:
        return {}
    first_header = list(find_beside(image, format.header_files).items())[:1]
    return dict(first_header) | find_beside(image, format.sidecars)


def companions_by_name(image: Path) -> list[Path]:
    """The files that may go with an image, which need not exist yet, whatever its format."""
    patterns = {pattern for format in FORMATS for pattern in format.companions}
    return list(find_beside(image, patterns).values())


def natural_order(path: PurePath) -> tuple[str, str]:
    """A key that sorts numbers by their values.

    >>> [str(path) for path in sorted(map(PurePath, ["t10", "t9", "t011"]), key=natural_order)]
    ['t9', 't10', 't011']
    """

    def with_length(number: re.Match[str]) -> str:
        digits = number[0].lstrip("0")
        return f"{len(digits):03}{digits}"

    return re.sub(r"[0-9]+", with_length, str(path)), str(path)


def walk(
    folder: Path,
    suffixes: Collection[str],
    excluded: Collection[Path] = (),
    pass_over: Callable[[Path], object] = lambda path: None,
) -> Iterator[Path]:
    """The files with `suffixes`, to any depth and in natural order.

    A folder stands for the slices of its DICOM series. `pass_over` gets the other files, but for
    sidecars.
    Each folder is read once, by its own name if it has one here, and otherwise through a link.
    A folder that cannot be listed is given as a file, so that it fails alone and by name.
    """
    root = folder.resolve()
    outputs = [path for path in excluded if not root.is_relative_to(path)]
    seen = set(root.parents)  # a link upwards would bring in the folder's neighbours
    pending = [folder]
    links = deque[Path]()
    while pending or links:
        current = pending.pop() if pending else links.popleft()
        real = current.resolve()
        if real in seen or any(map(real.is_relative_to, outputs)):
            continue
        seen.add(real)
        try:
            subfolders, files = _listing(current)
        except OSError:
            yield current
            continue
        files = [path for path in files if not (path.is_dir() and path.resolve() in outputs)]
        slices = set(_series_among(files) if DICOM.suffix in suffixes else ())
        if slices:
            yield current
        yield from _wanted_among(
            [path for path in files if path not in slices], suffixes, pass_over
        )
        pending += [path for path in reversed(subfolders) if not path.is_symlink()]
        links += [path for path in subfolders if path.is_symlink()]


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """The visible subfolders and files, in natural order. A folder that is one image is a file."""
    subfolders = []
    files = []
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    for path in sorted(visible, key=natural_order):
        if is_folder_of_files(path):
            subfolders.append(path)
        else:
            files.append(path)
    return subfolders, files


def _wanted_among(
    files: Collection[Path], suffixes: Collection[str], pass_over: Callable[[Path], object]
) -> Iterator[Path]:
    wanted = dict.fromkeys(path for path in files if _is_wanted(path, suffixes))  # an ordered set
    yield from wanted
    others = [path for path in files if path not in wanted]
    if not others:
        return
    companions = _companions(others, wanted)
    for path in others:
        if path not in companions:
            pass_over(path)


def _is_wanted(path: Path, suffixes: Collection[str]) -> bool:
    suffix = suffix_of(path)
    if path.is_dir():
        format = folder_format(path)
        return format is not None and format.suffix in suffixes
    if not suffix or suffix[1:].isdigit():  # as scanners and ENVI name their files
        if DICOM.suffix not in suffixes or path.name == "DICOMDIR":
            return False
        return recognised(path) in (DICOM, ENVI)
    if suffix not in suffixes or (suffix in VAGUE_SUFFIXES and not recognised(path)):
        return False
    return path.is_file() or not path.exists()  # a broken link fails by name; a pipe never ends


def _companions(others: Collection[Path], images: Collection[Path]) -> set[Path]:
    """The sidecars and header files of those images that share a stem with one of the `others`."""
    stems = {path.name.partition(".")[0] for path in others}
    stems |= {stem.rpartition("_")[0] for stem in stems}  # as of a_rpc.txt
    formats = image_formats()
    companions: set[Path] = set()
    for image in images:
        if image.name.partition(".")[0] in stems:
            format = formats.get(suffix_of(image), ENVI)
            companions.update(find_beside(image, format.companions).values())
    return companions
