"""What `analyze` does with a file, or with a set of files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from imgpca import plot
from imgpca.api.analysis import report_analysis
from imgpca.batch.destination import Destination
from imgpca.batch.figures import write_figure
from imgpca.batch.inputs import group_name
from imgpca.batch.records import Record, fields_of, skipped
from imgpca.batch.series import Series
from imgpca.batch.tables import write_csv
from imgpca.models.analysis import Analysis
from imgpca.options import AnalyzeOptions
from imgpca.text import printable

PLOTS: list[Callable[..., Figure]] = [plot.variance_ratios, plot.loadings, plot.scores, plot.ladder]
ENDINGS = (*(f"{draw.__name__}.png" for draw in PLOTS), "variances.csv", "scores.csv")
FIELDS = ("mode", "k", "chosen_by", "variance_kept", "sigma", "noise_edge", "peak")


@dataclass(frozen=True)
class AnalyzeJob:
    options: AnalyzeOptions
    destination: Destination

    def __call__(self, series: Series) -> Record:
        name = group_name(series.group)
        paths = [self.destination.claim(Path(f"{name}.{ending}")) for ending in ENDINGS]
        *figures, variances, scores = paths
        wanted = set(filter(self.destination.wants, paths))
        if not wanted:
            return skipped(scores.parent)
        analysis = report_analysis(series.parts, self.options)
        title = f"{printable(str(name))}: mode {analysis.mode}"
        title += ", standardized" * self.options.standardize
        for draw, path in zip(PLOTS, figures, strict=True):
            if path in wanted:
                write_figure(path, draw(analysis, title=title))
        for write, path in ((_write_variances, variances), (_write_scores, scores)):
            if path in wanted:
                write(path, analysis)
        return {
            "output": str(scores.parent),
            **fields_of(analysis, *FIELDS),
            "files": series.count,
            "n_samples": analysis.pca.n_samples_,
            "n_components": len(analysis.variances),
            "n_outliers": len(analysis.outliers),
            "figures": list(map(str, figures)),
            "tables": [str(variances), str(scores)],
            "variance_ratios": analysis.variance_ratios.tolist(),
        }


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
