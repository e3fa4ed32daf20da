"""interface.txt pins the documented interface. A line leaves it only with a changelog entry."""

import dataclasses
import inspect
import json
from pathlib import Path

import typer.main

import imgpca
import imgpca.zarr
from imgpca.api import denoising
from imgpca.cli.main import app
from imgpca.options import DenoiseOptions

ROOT = Path(__file__).parents[1]
PINNED = (ROOT / "tests" / "interface.txt").read_text().splitlines()

BUILT_BY_USERS = ("Archive", "PCADenoiser", "NoiseModel", "PCA", "Picture")
RUNS = [
    "denoise in --add-noise 9 --effort fast --report denoise.json",
    "fit in -k 3 --report fit.json",
    "compress in --model model.npz --report compress.json",
    "decompress compressed --model model.npz --report decompress.json",
    "info compressed",
    "compare in denoised",
    "analyze in",
    "sweep in -k 2",
    "denoise denoised -o again --maps",
    "sweep denoised --strength 1 -o strengths",
    "noise denoised -o models",
    "validate in --sigma 5 --effort fast",
]


def pinned(kind):
    return {line.removeprefix(f"{kind} ") for line in PINNED if line.startswith(f"{kind} ")}


def parameters(name, function):
    for place, (word, one) in enumerate(inspect.signature(function).parameters.items()):
        default = "" if one.default is one.empty else f"={one.default!r}"
        where = {one.KEYWORD_ONLY: "keyword", one.VAR_KEYWORD: "keywords"}.get(one.kind, place)
        if word not in ("self", "cls"):
            yield f"{name}({word}{default}) {where}"


def python_names():
    public = {name: getattr(imgpca, name) for name in [*imgpca.__all__, "open"]}
    public |= {f"plot.{name}": getattr(imgpca.plot, name) for name in imgpca.plot.__all__}
    public["zarr.Codec"] = imgpca.zarr.Codec
    for name, thing in public.items():
        yield name
        if inspect.isfunction(thing) or name in BUILT_BY_USERS:
            yield from parameters(name, thing)
        if name == "zarr.Codec":
            yield from (f"{name}({word}) keyword" for word in imgpca.zarr.SETTINGS)
        if not inspect.isclass(thing) or name == "zarr.Codec":
            continue
        if issubclass(thing, Exception):
            yield f"{name} is a {thing.__base__.__name__}"
        fields = thing.__dataclass_fields__ if dataclasses.is_dataclass(thing) else ()
        own_classes = [base for base in thing.__mro__ if base.__module__.startswith("imgpca")]
        members = [member for base in own_classes for member in vars(base)]
        for member in {*members, *fields, *inspect.get_annotations(thing)}:
            if not member.startswith("_"):
                yield f"{name}.{member}"
                if callable(method := getattr(thing, member, None)):
                    yield from parameters(f"{name}.{member}", method)


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for one in command.params:
            yield from (f"{name} {flag} = {one.default}" for flag in one.opts + one.secondary_opts)


def json_keys(cli, gray):
    Path("in").mkdir()
    imgpca.write("in/a.png", gray[:40, :40])
    for run in RUNS:
        command, *arguments = run.split()
        record = cli(command, *arguments, "--json").records[0]
        assert record["status"] == "ok", record
        yield from (f"{command} {key}" for key in record)
    for path in Path().glob("*.json"):
        report = json.loads(path.read_text())
        yield from (f"report {key}" for key in report)
        yield from (f"totals {key}" for key in report["totals"])


def test_python_names():
    assert set(python_names()) == pinned("python")


def test_flags():
    assert set(flags()) == pinned("flag")


def test_json_keys(cli, gray):
    assert set(json_keys(cli, gray)) == pinned("json")


def test_the_manual_has_every_flag_and_key():
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    words = {line.split()[1] for line in pinned("flag") | pinned("json")} - {"inputs", "images"}
    assert [word for word in words if f"`{word}" not in manual] == []


def test_a_type_checker_is_told_the_keywords_of_denoise():
    hints = inspect.get_annotations(imgpca.denoise)
    told = denoising.DenoiseKeywords.__annotations__
    assert told == {name: hints[name] for name in hints.keys() - {"image", "out", "return"}}
    options = vars(DenoiseOptions()) | vars(DenoiseOptions().input)
    assert denoising.ReportKeywords.__annotations__.keys() == options.keys() - {"input"} | {"phase"}
