"""`scdeconv compare` and `scdeconv survival`: tests of the samples of a saved result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from anndata import AnnData
from typer import Option

from scdeconv import _slots, get, io, pl, report, tl
from scdeconv._messages import InputError, listed
from scdeconv._study.samples import Level, load_fractions
from scdeconv._study.slides import is_of_spots
from scdeconv.cli._console import Console
from scdeconv.cli._declare import with_option_groups
from scdeconv.cli._folder import Writers, check_folder, save
from scdeconv.cli._options import Folder, Force, Groups, Quantity, Quiet, none_or
from scdeconv.cli._outputs import RESULT_FILE
from scdeconv.cli._small_files import read_groups

_CHANGES = ["term", "group", "reference", "cell_type", "share_change", "log2_fold_change"]
_FDR = 0.05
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


@with_option_groups
def compare(
    console: Console,
    study: Study,
    out: Folder,
    groupby: Annotated[
        str | None, Option(metavar="COLUMN", help="The sample sheet's column of groups, or of numbers for a slope.")
    ] = None,
    formula: Annotated[
        str | None, Option(metavar="TEXT", help="A design in the sheet's columns, such as '~ arm * visit + age'.")
    ] = None,
    reference: Annotated[
        list[str] | None,
        Option(
            metavar="GROUP|COLUMN=GROUP",
            help="The group that the others are compared with, by default the first. Repeat it for several columns.",
        ),
    ] = None,
    region: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=LABEL", help="Of slides, use only the spots with this label. Repeat it for several."),
    ] = None,
    expression: Annotated[bool, Option("--expression", help="Also test each gene in each cell type.")] = False,
    no_adjust: Annotated[
        bool, Option("--no-adjust", help="With --expression, learn no hidden factors, depth or shares from the genes.")
    ] = False,
) -> None:
    """Test which cell types and genes differ between samples."""
    writers: Writers[AnnData] = {
        "comparison.csv": lambda _, to: io.write_fractions(changes.set_index("cell_type"), to),
        "comparison.html": lambda bulk, to: report.write(
            bulk, to, comparison=changes, groups=fractions["groups"], level=study.level
        ),
    }
    if expression:
        writers = {**writers, "expression.csv": lambda _, to: io.write_fractions(genes.set_index("cell_type"), to)}
    check_folder(out, writers, console)
    if expression and study.level == "state":
        raise InputError("Genes are tested in types, and not in states. Leave out expression=True, or level='state'.")
    bulk = study.read()
    if groupby is None and formula is None:
        raise InputError(f"Say what to test, with groupby= or formula=. The columns are {listed(bulk.obs, 30)}.")
    if is_of_spots(bulk, _slots.FRACTIONS):
        writers = {name: write for name, write in writers.items() if name != "comparison.html"}

    fractions, model = study.fractions(bulk), study.model()
    design: dict[str, Any] = {"formula": formula, "region": _region(region)}
    design["reference"] = _reference_groups(reference, bulk.obs)
    changes = tl.compare(bulk, groupby, **design, **model, **fractions)
    changes.attrs["notes"] = [console.spell(note) for note in changes.attrs["notes"]]
    console.tell(_describe_tests(changes, _CHANGES))
    if expression:
        design |= {"covariates": model["covariates"], "donor_key": model["donor_key"], "groups": fractions["groups"]}
        genes = tl.compare_expression(bulk, groupby, adjust=not no_adjust, **design)
        genes = genes.dropna(subset="p_value").sort_values(["fdr", "p_value"])
        console.tell(_describe_genes(genes))
    save(bulk, writers, out, console)


def _region(given: list[str] | None) -> dict[str, list[str]] | None:
    labels: dict[str, list[str]] = {}
    for column, equals, label in (text.partition("=") for text in given or ()):
        if not equals:
            raise InputError(f"Give region= as 'COLUMN=LABEL', and not as {column!r}.")
        labels.setdefault(column, []).append(label)
    return labels or None


def _reference_groups(given: list[str] | None, obs: pd.DataFrame) -> str | dict[str, str] | None:
    """Read one group, or `COLUMN=GROUP` for each of several columns."""
    named = {column: group for column, equals, group in (text.partition("=") for text in given or ()) if equals}
    if len(named) == len(given or ()) and set(named) <= set(obs):
        return named or None
    if given and len(given) == 1:
        return given[0]
    raise InputError("Give reference= once, or once for each column as 'COLUMN=GROUP'.")


def _describe_genes(genes: pd.DataFrame) -> str:
    if genes.empty:
        return "No gene could be tested in any cell type."
    hit, change = genes["fdr"] < _FDR, genes["log2_fold_change"]
    counts = pd.DataFrame({"genes tested": 1, "up": hit & (change > 0), "down": hit & (change < 0)})
    counts = counts.groupby([genes[name] for name in ("term", "group", "cell_type")], observed=True).sum()
    return f"\nGenes with an FDR under {_FDR}:\n{counts.reset_index().to_string(index=False)}"


@with_option_groups
def survival(
    console: Console,
    study: Study,
    out: Folder,
    time_key: Annotated[str, Option(metavar="COLUMN", help="The time to the event, or to the end of follow-up.")],
    event_key: Annotated[str, Option(metavar="COLUMN", help="Whether the event happened: 1 or 0, dead or alive.")],
    event: Annotated[
        list[str] | None, Option(metavar="VALUE", help="For other codes, one that means the event. Repeat it for each.")
    ] = None,
) -> None:
    """Test which cell types go with survival, by a Cox model for each."""
    writers: Writers[AnnData] = {
        "survival.csv": lambda _, to: io.write_fractions(table.set_index("cell_type"), to),
        "survival.png": lambda bulk, to: _draw(
            bulk, to, time_key, event_key, test=table, event=event, donor_key=none_or(study.donor_key), **fractions
        ),
    }
    check_folder(out, writers, console)
    bulk = study.read()
    fractions = study.fractions(bulk)
    table = tl.survival(bulk, time_key, event_key, event=event, **study.model(), **fractions)
    console.tell(f"Hazard ratios are per doubling, relative to {table['relative_to'].iloc[0]}.")
    console.tell(_describe_tests(table, ["cell_type", "hazard_ratio"]))
    save(bulk, writers, out, console)


def _draw(bulk: AnnData, path: Path, *columns: str, **options: Any) -> None:
    from matplotlib import pyplot as plt

    pl.survival(bulk, *columns, **options)
    plt.savefig(path, dpi=200, format="png")
    plt.close()


def _read_sheet(path: Path, obs: pd.DataFrame) -> pd.DataFrame:
    sheet, absent = io.join_sheet(obs[~obs.index.duplicated()], path, "samples")
    if absent:
        raise InputError(f"The sample sheet has no row for {listed(absent)}. Add them, under these names.")
    return sheet.loc[obs.index]


def _describe_tests(table: pd.DataFrame, columns: list[str]) -> str:
    """Return the clearest rows of a test's table as text."""
    shown = table.sort_values("p_value", kind="stable")[[*columns, "lower", "upper", "p_value", "fdr"]][:_MOST_PRINTED]
    rest = f" The {len(shown)} with the least p-values are shown." if len(shown) < len(table) else ""
    return (
        f"{shown.to_string(index=False, float_format='{:.3g}'.format, na_rep='-')}\n"
        f"{(table['fdr'] < _FDR).sum()} of {table['fdr'].count()} tests have an FDR under {_FDR}.{rest}"
    )
