"""What `fit`, `analyze`, `sweep`, `validate`, `noise`, `compare` and `info` find in an input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from imgpca.batch.inputs import find_reference, group_name
from imgpca.batch.records import Record, failed, fields_of, write_csv
from imgpca.batch.tasks import Task, load_inputs, partners_of
from imgpca.codec.format.decoder import open_packed
from imgpca.errors import InputError
from imgpca.image.source import Source
from imgpca.io.load import only_real
from imgpca.io.registry import PACKED
from imgpca.jobs.compare import compare, worst
from imgpca.jobs.decompress import describe
from imgpca.models.analysis import Analysis, analyze_data_set
from imgpca.models.dataset import DataSet, Item
from imgpca.models.model import fit_model
from imgpca.options import (
    CompareOptions,
    DenoiseOptions,
    EstimateOptions,
    FitOptions,
    InputOptions,
    SweepOptions,
)
from imgpca.text import printable

PLOTS = ("variance_ratios", "loadings", "scores", "ladder")
ANALYSIS_ENDINGS = (*(f"{name}.png" for name in PLOTS), "variances.csv", "scores.csv")
SWEEP_ENDINGS = ("sweep.csv", "sweep.png")
VALIDATION_ENDINGS = ("validation.csv", "validation.png")


@dataclass(frozen=True)
class DataSetJob:
    """The set gets one record, and so does each of its files that cannot be read."""

    work: Callable[[Task, DataSet], Record]
    options: FitOptions

    def __call__(self, task: Task) -> list[Record]:
        alone = len(task.group) == 1
        failures = dict[str, Exception]()
        items = [
            Item.of_file(f.path, str(f.given or f.path), f.mirrored, alone) for f in task.group
        ]
        try:
            data = DataSet(items, self.options, failures)
            record = self.work(task, data)
            record |= {"files": len(items) - len(failures), "notes": data.notes}
        except Exception as error:  # the files that failed are still named
            record = failed(error)
        return [record, *({"input": name, **failed(error)} for name, error in failures.items())]


def fit_set(task: Task, data: DataSet) -> Record:
    model = fit_model(data)
    model.save(task.outputs[0])
    return {
        "output": str(task.outputs[0]),
        **fields_of(model, "mode", "k", "sigma"),
        "n_samples": model.pca.n_samples_,
        "variance_kept": min(float(model.pca.explained_variance_ratio_.sum()), 1),
        "model": model.id,
        "model_bytes": model.nbytes,
    }


def analyze_set(task: Task, data: DataSet) -> Record:
    analysis = analyze_data_set(data)
    *figures, variances, scores = task.outputs
    for name, path, wanted in zip(PLOTS, figures, task.wanted, strict=False):
        if wanted:
            _draw(path, name, task, analysis, ", standardized" if data.options.standardize else "")
    if task.wanted[-2]:
        _write_variances(variances, analysis)
    if task.wanted[-1]:
        _write_scores(scores, analysis)
    return {
        "output": str(scores.parent),
        **analysis.to_record(),
        "figures": list(map(str, figures)),
        "tables": [str(variances), str(scores)],
    }


def _draw(path: Path, name: str, task: Task, result: Any, remark: str = "") -> None:
    """Save what the function of `imgpca.plot` with this name draws."""
    from imgpca import plot
    from imgpca.batch.figures import write_figure

    title = f"{printable(str(group_name(task.group)))}: mode {result.mode}{remark}"
    write_figure(path, partial(getattr(plot, name), result, title=title))


def _write_variances(path: Path, analysis: Analysis) -> None:
    ratios = analysis.variance_ratios
    rows = np.transpose([analysis.variances, ratios, np.cumsum(ratios)]).tolist()
    header = ("component", "variance", "variance_ratio", "cumulative_ratio")
    write_csv(path, header, ([number, *row] for number, row in enumerate(rows, 1)))


def _write_scores(path: Path, analysis: Analysis) -> None:
    outliers = set(analysis.outliers.tolist())

    def rows() -> Iterator[list[object]]:
        columns = analysis.names, analysis.groups, analysis.places, analysis.scores
        for row, (name, group, place, scores) in enumerate(zip(*columns, strict=True)):
            yield [name, group, *place.tolist(), int(row in outliers), *scores.tolist()]

    numbered = (f"score_{number + 1}" for number in range(analysis.scores.shape[1]))
    write_csv(path, ("input", "group", "frame", "y", "x", "outlier", *numbered), rows())


def _only_section(task: Task, options: InputOptions) -> Source:
    sources = only_real(load_inputs(task, options))
    if len(sources) > 1:
        raise InputError("its pages differ in size or type; save them separately")
    return sources[0]


def _table_and_figure(task: Task, plot_name: str, result: Any) -> list[Record]:
    """Save a result that has `rows`, and give a record for each."""
    table, figure = task.outputs
    if task.wanted[0]:
        write_csv(table, result.rows[0]._fields, result.rows)
    if task.wanted[1]:
        _draw(figure, plot_name, task, result)
    paths = {"output": str(table), "figure": str(figure)}
    return [paths | record for record in result.to_records()]


@dataclass(frozen=True)
class SweepJob:
    options: SweepOptions

    def __call__(self, task: Task) -> list[Record]:
        from imgpca.jobs.sweep import sweep

        source = _only_section(task, self.options.input)
        references = partners_of(task, task.reference, [source], self.options.input)
        clean = references[0] if references else None
        result = sweep(source, clean, self.options, task.outputs[0].parent)
        return _table_and_figure(task, "sweep", result)


@dataclass(frozen=True)
class ValidateJob:
    options: DenoiseOptions

    def __call__(self, task: Task) -> list[Record]:
        from imgpca.jobs.validate import validate_source

        result = validate_source(_only_section(task, self.options.input), self.options)
        return _table_and_figure(task, "validation", result)


@dataclass(frozen=True)
class NoiseJob:
    """One record and one model for all the files."""

    options: EstimateOptions

    def __call__(self, task: Task) -> list[Record]:
        from imgpca.batch.figures import write_figure
        from imgpca.jobs.noise import estimate_noise
        from imgpca.plot.noise import noise_figure

        measured = estimate_noise(_only_section(task, self.options.input), self.options)
        if task.wanted[0]:
            measured.noise.save(task.outputs[0])
        if task.figure:
            title = printable(str(group_name(task.group)))
            write_figure(task.figure, partial(noise_figure, measured.sample, measured.noise, title))
        paths = {"output": str(task.outputs[0]), "figure": task.figure and str(task.figure)}
        return [paths | measured.to_record()]


@dataclass(frozen=True)
class CompareJob:
    options: CompareOptions
    reference: Path

    def __call__(self, task: Task) -> list[Record]:
        (file,) = task.group
        is_packed = file.path.suffix.lower() == PACKED.suffixes and not self.reference.is_file()
        if is_packed and open_packed(file.path)[0].is_archive:
            raise InputError("it holds several files; decompress it, and compare the folders")
        reference = find_reference(file, self.reference)
        comparisons = compare(reference, file.path, self.options)
        record = worst(comparisons).to_record()
        return [{"reference": str(reference), **record, "sections": len(comparisons)}]


def info_job(options: InputOptions, verify: bool, task: Task) -> list[Record]:
    info, sections = describe(task.group[0].path, options, verify)
    return [info.to_record() | {"sections": sections, "verified": verify}]
