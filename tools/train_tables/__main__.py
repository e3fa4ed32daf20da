"""Train the block coder's tables on a folder of photos.

    python -m tools.train_tables PHOTOS imgpca/codec/blocks/tables-2.npz

Files name their table set, so a released one is never retrained: a new set gets a new number.
Each round encodes crops with the tables so far, and refits some of the tables to the result.
"""

import argparse
from pathlib import Path

import numpy as np

from imgpca.codec.blocks.tables import TABLES
from tools.train_tables.context_model import fit_context_model, fit_contexts
from tools.train_tables.crops import code_crops, cut_crops
from tools.train_tables.mixture import fit_mixture
from tools.train_tables.start import untrained_tables


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the block coder's tables.")
    parser.add_argument("photos", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--crops", type=int, default=400, help="how many to use in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    rng = np.random.default_rng(arguments.seed)
    tables = untrained_tables()
    for number in range(arguments.rounds):
        count = arguments.crops if number else arguments.crops // 4
        coded = code_crops(cut_crops(arguments.photos, count, rng), tables)
        fit_mixture(coded, tables, rng, first=not number)
        coded = code_crops(cut_crops(arguments.photos, count, rng), tables)
        fit_context_model(coded, tables, rng)
        fit_contexts(coded, tables)
        arrays = {name: tables[name] for name in TABLES.fields or ()}
        np.savez_compressed(arguments.output, **arrays)


main()
