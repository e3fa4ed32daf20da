"""The formats that are only read, and whose results are OME-TIFF."""

import struct
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace as Facts

import numpy as np
import pydicom
import pytest
import tifffile
from imagecodecs import htj2k_encode, jpeg8_encode, jpegls_encode
from numpy.testing import assert_array_equal

import imgpca


@pytest.fixture
def planes(rng):
    """ZCYX."""
    return rng.integers(0, 4000, (3, 2, 20, 24), np.uint16)


def converted(cli, name):
    """The arrays of the result with no noise to remove, and what OME says of the first."""
    (record,) = cli("denoise", name, "--sigma", 0, "--json").records
    assert record["status"] == "ok" and record["output"].endswith(".ome.tif"), record
    with tifffile.TiffFile(record["output"]) as tiff:
        images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        first = (images[0] if isinstance(images, list) else images)["Pixels"]
        return [(one.axes, one.asarray()) for one in tiff.series], first, record["notes"]


def write_dicom(name, frames, **facts):
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.PatientName = pydicom.uid.MRImageStorage, "Private^Name"
    scan.set_pixel_data(frames, "MONOCHROME2", 12)
    scan.update(facts)
    scan.save_as(name, enforce_file_format=True)


def test_dicom_keeps_its_values_and_spacing_but_not_the_patient(cli, planes):
    facts = {"PixelSpacing": [0.5, 0.25], "SpacingBetweenSlices": 3, "SliceThickness": 5}
    write_dicom("a.dcm", planes[:, 0], RescaleIntercept=-1024, **facts)
    [(axes, values)], ome, _ = converted(cli, "a.dcm")
    assert_array_equal(values, planes[:, 0].astype(np.int16) - 1024, strict=True)
    assert (axes, ome["PhysicalSizeX"], ome["PhysicalSizeZ"], ome["PhysicalSizeZUnit"]) == (
        "ZYX",
        0.25,
        3,
        "mm",
    )
    assert b"Private" not in Path("denoised/a.ome.tif").read_bytes()


CODERS = {
    pydicom.uid.JPEGLSLossless: jpegls_encode,
    pydicom.uid.JPEGLosslessSV1: partial(jpeg8_encode, lossless=True, bitspersample=12),
    pydicom.uid.HTJ2KLossless: partial(htj2k_encode, reversible=True),
}


@pytest.mark.parametrize("syntax", CODERS)
def test_compressed_dicom_is_decoded_exactly(cli, planes, syntax):
    write_dicom("a.dcm", planes[0, 0])
    scan = pydicom.dcmread("a.dcm")
    scan.PixelData = pydicom.encaps.encapsulate([bytes(CODERS[syntax](planes[0, 0]))])
    scan.file_meta.TransferSyntaxUID = syntax
    scan.save_as("a.dcm")
    assert_array_equal(imgpca.read("a.dcm").pixels, planes[0, 0])


def sequence(**facts):
    item = pydicom.Dataset()
    item.update(facts)
    return [item]


def test_each_frame_of_a_dicom_file_has_its_own_scaling_and_place(cli, planes):
    groups = [
        sequence(
            PixelValueTransformationSequence=sequence(RescaleSlope=slope, RescaleIntercept=0),
            PlanePositionSequence=sequence(ImagePositionPatient=[0, 0, height]),
        )[0]
        for slope, height in ((0.5, 5), (2, 0), (4, 2.5))
    ]
    planes[:, 0, 0, 0] = 4095
    write_dicom("a.dcm", planes[:, 0], PerFrameFunctionalGroupsSequence=groups)
    scan = pydicom.dcmread("a.dcm")
    scan.add_new("PixelPaddingValue", "US", 4095)
    scan.save_as("a.dcm")
    expected = planes[[1, 2, 0], 0] * np.float32([2, 4, 0.5])[:, None, None]
    expected[:, 0, 0] = np.nan
    assert_array_equal(imgpca.open("a.dcm")[...], expected, strict=True)
    assert imgpca.open("a.dcm").spacing == {"Z": 2.5}


TABLE = sequence(LUTDescriptor=[4096, 0, 16])
TABLE[0].add_new("LUTData", "US", list(range(0, 3 * 4096, 3)))


@pytest.mark.parametrize(
    "facts, factor, dtype",
    [
        ({"DoseGridScaling": 0.25, "GridFrameOffsetVector": [0, 3, 6]}, 0.25, "f4"),
        ({"RescaleSlope": 100, "RescaleIntercept": 0}, 100, "i4"),
        ({"RealWorldValueMappingSequence": sequence(RealWorldValueSlope=0.5)}, 0.5, "f4"),
        ({"ModalityLUTSequence": TABLE}, 3, "u2"),
    ],
)
def test_each_way_in_which_dicom_scales_its_values(cli, planes, facts, factor, dtype):
    write_dicom("a.dcm", planes[:, 0], **facts)
    image = imgpca.open("a.dcm")
    assert_array_equal(image[...], planes[:, 0].astype(dtype) * factor, strict=True)
    assert image.spacing.get("Z") == (3 if "DoseGridScaling" in facts else None)


@pytest.mark.parametrize(("padding", "limit"), [(5, 9), (4009, 4005)])
def test_a_range_of_dicom_padding_stays_out_of_the_picture(cli, rng, padding, limit):
    values = rng.normal(2000, 30, (40, 40)).astype(np.uint16)
    values[:8] = rng.integers(min(padding, limit), max(padding, limit) + 1, (8, 40))
    write_dicom("a.dcm", values, RescaleSlope=0.3, RescaleIntercept=-7)
    scan = pydicom.dcmread("a.dcm")
    scan.add_new("PixelPaddingValue", "US", padding)
    scan.add_new("PixelPaddingRangeLimit", "US", limit)
    scan.save_as("a.dcm")
    picture = imgpca.read("a.dcm")
    assert_array_equal(picture.metadata.gaps.find(picture.pixels), np.indices((40, 40))[0] < 8)
    assert_array_equal(imgpca.denoise(picture, k=1).pixels[:8], picture.pixels[:8])


def write_series(folder, slices, heights, series="1.2.3"):
    """Sagittal slices, the nth with a slope of n + 1, under names that run the other way."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, (values, height) in enumerate(zip(slices, heights, strict=True)):
        write_dicom(
            f"{folder}/{series}.{9 - number}",
            values,
            SeriesInstanceUID=series,
            InstanceNumber=number,
            ImagePositionPatient=[height, 7, 7],
            ImageOrientationPatient=[0, 1, 0, 0, 0, 1],
            RescaleSlope=number + 1,
            RescaleIntercept=0,
        )
    return slices * np.arange(1, len(slices) + 1)[:, None, None]


def test_the_folder_of_a_series_is_one_volume(cli, planes):
    expected = write_series("study/ct", planes[:, 0], [1.5, 3, 0])[[2, 0, 1]]
    Path("study/ct/LICENSE").write_text("no image")
    volume = imgpca.open("study/ct")
    assert (volume.axes, volume.spacing) == ("ZYX", {"Z": 1.5})
    assert_array_equal(imgpca.denoise("study/ct", sigma=0), expected)
    for given in ("study", "study/ct"):
        assert cli("denoise", given, "--sigma", 0, "--overwrite").code == 0
        assert_array_equal(tifffile.imread("denoised/ct.ome.tif"), expected)
    assert cli("compare", "study/ct", "denoised", "--json").records[0]["max_error"] == 0
    cli("compress", "study/ct", "--max-error", 0)
    cli("decompress", "compressed")
    assert_array_equal(tifffile.imread("decompressed/ct.ome.tif"), expected)


def test_a_rerun_knows_a_series_by_its_slices(cli, planes, monkeypatch):
    write_series("ct", planes[:, 0], [0, 1, 2])
    monkeypatch.chdir("ct")
    runs = [cli("denoise", ".", "--sigma", 0, "--json") for _ in range(2)]
    assert [run.records[0]["status"] for run in runs] == ["ok", "skipped"]
    Path("1.2.3.7").unlink()
    assert "changed since" in cli("denoise", ".", "--sigma", 0).err


def test_slices_at_one_place_are_times(cli, planes):
    expected = write_series("pet", planes.reshape(6, 20, 24), [0, 2] * 3)
    assert imgpca.open("pet").axes == "TZYX"
    assert_array_equal(imgpca.read("pet"), expected.reshape(planes.shape))


def test_a_series_that_lacks_a_slice_has_no_spacing(cli, planes):
    write_series("ct", planes[:, 0], [0, 1, 3])
    _, ome, notes = converted(cli, "ct")
    assert "PhysicalSizeZ" not in ome and "unevenly" in str(notes)


def test_two_series_in_a_folder_stay_single_files(cli, planes):
    write_series("in", planes[:2, 0], [0, 1])
    write_series("in", planes[:2, 1], [2, 3], series="1.2.4")
    assert "4 done" in cli("denoise", "in", "--sigma", 0).out


def test_a_scanner_s_files_need_no_extension(cli, planes):
    Path("in").mkdir()
    for name in ("IM0001", "1.2.840.17"):
        write_dicom(f"in/{name}", planes[0, 0])
    Path("in/README").write_text("no image")
    run = cli("denoise", "in", "--sigma", 0)
    assert "2 done" in run.out and "1 passed over: 1 with no extension" in run.out
    assert_array_equal(tifffile.imread("denoised/1.2.840.17.ome.tif"), planes[0, 0])


def test_compress_says_that_the_source_cannot_be_rebuilt(cli, planes):
    write_dicom("a.dcm", planes[0, 0], PixelSpacing=[2, 2])
    assert "keep the source" in cli("compress", "a.dcm", "--max-error", 0).out
    cli("decompress", "compressed")
    assert_array_equal(tifffile.imread("decompressed/a.dcm.ome.tif"), planes[0, 0])
    assert imgpca.open("decompressed/a.dcm.ome.tif").spacing == {"Y": 2, "X": 2}


def test_a_cut_dicom_file_is_refused(cli, planes):
    write_dicom("a.dcm", planes[:, 0])
    Path("a.dcm").write_bytes(Path("a.dcm").read_bytes()[:-300])
    assert "cannot be read" in cli("denoise", "a.dcm").err


def test_each_scene_of_a_czi_is_a_section(cli, planes):
    czi = pytest.importorskip("pylibCZIrw.czi")  # which lags behind new Pythons
    with czi.create_czi("a.czi") as file:
        for scene, z, c in np.ndindex(2, 3, 2):
            plane = planes[z, c, ..., None] + scene
            file.write(plane, (100 * scene, 0), {"Z": z, "C": c, "T": 0}, scene=scene)
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, scale_x=2e-7, scale_y=2e-7)
    arrays, ome, _ = converted(cli, "a.czi")
    assert_array_equal([values for _, values in arrays], [planes, planes + 1])
    assert arrays[0][0] == "ZCYX" and ome["PhysicalSizeX"] == pytest.approx(0.2)
    assert [channel["Name"] for channel in ome["Channel"]] == ["DAPI", "GFP"]


def test_the_indices_of_a_czi_need_not_start_at_0(cli, planes):
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi("a.czi") as file:
        for t, c in np.ndindex(3, 2):
            file.write(planes[t, c, ..., None], plane={"T": t + 5, "Z": 4, "C": c + 1})
    assert imgpca.open("a.czi").axes == "TCYX"
    assert_array_equal(imgpca.read("a.czi"), planes)


def write_lif(planes, codes):
    """`codes` are Leica's for the axes other than C, with steps of 0.5 µm."""
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="12" '
        f'NameOfMeasuredQuantity="" Min="0" Max="4095" Unit="" LUTName="{name}" '
        f'IsLUTInverted="0" BitInc="0" BytesInc="{n * planes.strides[1]}"/>'
        for n, name in enumerate(("Green", "Red"))
    )
    dimensions = "".join(
        f'<DimensionDescription DimID="{number}" NumberOfElements="{planes.shape[axis]}" '
        f'Origin="0" Length="{(planes.shape[axis] - 1) * 5e-7}" Unit="m" BitInc="0" '
        f'BytesInc="{planes.strides[axis]}"/>'
        for number, axis in zip(codes, (0, 2, 3), strict=True)
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="a"><Children><Element Name="Series">'
        f"<Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>{dimensions}"
        f'</Dimensions></ImageDescription></Image></Data><Memory Size="{planes.nbytes}" '
        'MemoryBlockID="M"/></Element></Children></Element></LMSDataContainerHeader>'
    )
    head = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, planes.nbytes, 0x2A, 1) + b"M\0"
    Path("a.lif").write_bytes(head + block + planes.tobytes())


def test_a_wavelength_scan_from_the_side_is_a_cube_for_each_detector(cli, planes):
    write_lif(planes, codes=(5, 3, 1))
    cubes = imgpca.read_sections("a.lif")
    assert [cube.axes for cube in cubes] == ["CYX", "CYX"]
    assert_array_equal(cubes, planes.swapaxes(0, 1))
    assert imgpca.open("a.lif", section=0).spacing == pytest.approx({"Y": 0.5, "X": 0.5})


def test_lif_keeps_its_spacing_and_channel_names(cli, planes):
    write_lif(planes, codes=(3, 2, 1))
    [(axes, values)], ome, _ = converted(cli, "a.lif")
    assert_array_equal(values, planes)
    assert axes == "ZCYX" and ome["PhysicalSizeZ"] == pytest.approx(0.5)
    assert [channel["Name"] for channel in ome["Channel"]] == ["Green", "Red"]


@pytest.mark.parametrize(
    "content",
    [b"\xda\xce\xbe\x0a", b"\0\0\0\x0cjP  LABORATORY IMAGING ND BOX MAP 00" + bytes(8)],
    ids=["new", "in JPEG 2000"],
)
def test_each_position_of_an_nd2_is_a_section(cli, planes, monkeypatch, content):
    """No library writes ND2, so this stands in for the one that reads it."""
    volume = Facts(axesCalibrated=(True, True, False))
    file = Facts(
        sizes={"P": 2, "Z": 3, "C": 2, "Y": 20, "X": 24},
        dtype=planes.dtype,
        metadata=Facts(channels=[Facts(volume=volume, channel=Facts(name=name)) for name in "AB"]),
        voxel_size=lambda: (0.1, 0.1, 1),
        experiment=[],
        read_frame=lambda number: planes[number % 3] + number // 3,
    )
    monkeypatch.setattr("nd2.ND2File", lambda stream: nullcontext(file))
    Path("a.nd2").write_bytes(content)
    arrays, ome, _ = converted(cli, "a.nd2")
    assert_array_equal([values for _, values in arrays], [planes, planes + 1])
    assert ome["PhysicalSizeX"] == 0.1 and "PhysicalSizeZ" not in ome
