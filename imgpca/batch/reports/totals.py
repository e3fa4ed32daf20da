"""What a run's records add up to."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from imgpca.batch.records import Record

AVERAGED = ("input_psnr", "psnr", "ssim")


def totals_of(records: Sequence[Record]) -> Record:
    """Sizes and means are of the inputs that this run did. Exact matches have no PSNR to add."""
    counts = Counter(record["status"] for record in records)
    totals: Record = {status: counts[status] for status in ("ok", "skipped", "failed")}
    done = [record for record in records if record["status"] == "ok"]
    for name in AVERAGED:
        values = [r[name] for r in done if r.get(name) is not None and math.isfinite(r[name])]
        if values:
            totals[f"mean_{name}"] = fmean(values)
    # The files of a set each repeat the size of their one archive.
    packed = {r["output"] or r["input"]: r for r in done if r.get("ratio") and r.get("bytes")}
    if packed:
        totals["bytes"] = sum(record["bytes"] for record in packed.values())
        for name in ("ratio", "source_ratio"):
            if all(record.get(name) for record in packed.values()):
                before = sum(record[name] * record["bytes"] for record in packed.values())
                totals[name] = before / totals["bytes"]
    if models := {r.get("model"): r["model_bytes"] for r in done if r.get("model_bytes")}:
        totals["model_bytes"] = sum(models.values())
    totals["seconds"] = round(sum(record.get("seconds", 0) for record in records), 3)
    return totals
