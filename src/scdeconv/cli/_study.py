"""The options that `compare` and `survival` share: a saved result, its sample sheet, and which fractions to test."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from anndata import AnnData
from typer import Option

from scdeconv import _slots, get, io
from scdeconv._messages import InputError, listed
from scdeconv._study.samples import Level, load_fractions
from scdeconv._study.slides import is_of_spots
from scdeconv.cli._options import Force, Groups, Quantity, Quiet, none_or
from scdeconv.cli._outputs import RESULT_FILE
from scdeconv.cli._small_files import read_groups

FDR = 0.05
_MOST_PRINTED = 20


@dataclass(frozen=True)
class Study:
    """The samples to test."""

    result: Annotated[
        Path, Option(metavar="PATH", help="The folder that `scdeconv run` or `spots` wrote, or its result.h5ad.")
    ]
    samples: Annotated[
        Path | None,
        Option(metavar="FILE", help="A sheet with a row for each sample or slide. By default the one of the run."),
    ] = None
    covariates: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to adjust for. Repeat it for each.")
    ] = None
    donor_key: Annotated[
        str, Option(metavar="COLUMN", help="The column of donors, for repeated samples; 'none' ignores them.")
    ] = "auto"
    reference_type: Annotated[
        str | None, Option(metavar="LABEL", help="A cell type that the others are measured against.")
    ] = None
    present: Annotated[
        list[str] | None, Option(metavar="LABEL", help="A type known to be there, however rare. Repeat it for each.")
    ] = None
    level: Annotated[Level, Option(help="Test the types, or the states inside them.")] = "type"
    groups: Groups = None
    quantity: Annotated[Quantity, Option(help="Test shares of cells or of RNA.")] = "cells"
    force: Force = False
    quiet: Quiet = False

    def read(self) -> AnnData:
        """Open the result, with the sheet's columns in `obs`."""
        path = self.result / RESULT_FILE if (self.result / RESULT_FILE).expanduser().exists() else self.result
        if path.suffix.lower() not in (".h5ad", ".zarr"):
            raise InputError(f"result= takes the folder that `scdeconv run` wrote, or its {RESULT_FILE}, not {path}.")
        bulk = io.read_bulk(path)
        _slots.load_table(bulk, _slots.FRACTIONS)
        if self.samples is not None:
            names = get.fit(bulk)["slide"] if is_of_spots(bulk, _slots.FRACTIONS) else bulk.obs_names
            sheet = _read_sheet(self.samples, bulk.obs.set_axis(names.astype(str)))
            bulk.obs = bulk.obs.assign(**sheet.set_axis(bulk.obs_names))
        if bulk.obs.columns.empty:
            raise InputError("The run had no sample sheet, so there is nothing to test. Give one as samples=.")
        return bulk

    def fractions(self, bulk: AnnData) -> dict[str, Any]:
        """Return the arguments that choose the fractions."""
        labels = list(load_fractions(bulk, _slots.FRACTIONS, self.quantity, self.level, None))
        return {"level": self.level, "groups": read_groups(self.groups, labels), "quantity": self.quantity}

    def model(self) -> dict[str, Any]:
        """Return the other arguments that both tests take."""
        against = {"reference_type": self.reference_type, "present": self.present or ()}
        return {"covariates": self.covariates, "donor_key": none_or(self.donor_key)} | against


def _read_sheet(path: Path, obs: pd.DataFrame) -> pd.DataFrame:
    sheet, absent = io.join_sheet(obs[~obs.index.duplicated()], path, "samples")
    if absent:
        raise InputError(f"The sample sheet has no row for {listed(absent)}. Add them, under these names.")
    return sheet.loc[obs.index]


def describe_tests(table: pd.DataFrame, columns: list[str]) -> str:
    """Return the clearest rows of a test's table as text."""
    shown = table[columns].sort_values("p_value", kind="stable").head(_MOST_PRINTED)
    rest = f" The {len(shown)} with the least p-values are shown." if len(shown) < len(table) else ""
    return (
        f"{shown.to_string(index=False, float_format='{:.3g}'.format, na_rep='-')}\n"
        f"{(table['fdr'] < FDR).sum()} of {table['fdr'].count()} tests have an FDR under {FDR}.{rest}"
    )
