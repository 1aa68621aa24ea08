"""`scdeconv compare` and `scdeconv survival`: tests of the samples of a saved result."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData

from scdeconv import _slots, get, io, pl, report, tl
from scdeconv._messages import InputError, listed
from scdeconv._study.samples import Level, Quantity, load_fractions
from scdeconv._study.slides import is_of_spots
from scdeconv.cli._console import Console, Options
from scdeconv.cli._folder import RESULT_FILE, Files, check_folder, save, write_plot
from scdeconv.cli._options import FOLDER, FORCE, GROUPS, QUIET, command, none_or, option
from scdeconv.cli._small_files import read_groups

_CHANGES = ["term", "group", "reference", "cell_type", "share_change", "log2_fold_change"]
_FDR = 0.05
_MOST_PRINTED = 20


def _result_file(path: Path) -> Path:
    return path / RESULT_FILE if (path / RESULT_FILE).expanduser().exists() else path


_STUDY = [
    option(
        "--result PATH",
        Path,
        "The folder that `scdeconv run` or `spots` wrote, or its result.h5ad.",
        ...,
        callback=_result_file,
    ),
    FOLDER,
    option("--samples FILE", Path, "A sheet with a row for each sample or slide. By default the one of the run."),
    option("--covariates COLUMN", list[str], "A column to adjust for. Repeat it for each."),
    option("--donor-key COLUMN", str, "The column of donors, for repeated samples; 'none' ignores them.", "auto"),
    option("--reference-type LABEL", str, "A cell type that the others are measured against."),
    option("--present LABEL", list[str], "A type known to be there, however rare. Repeat it for each."),
    option("--level", Level, "Test the types, or the states inside them.", "type"),
    GROUPS,
    option("--quantity", Quantity, "Test shares of cells or of RNA.", "cells"),
    FORCE,
    QUIET,
]


@command(
    *_STUDY,
    option("--groupby COLUMN", str, "The sample sheet's column of groups, or of numbers for a slope."),
    option("--formula TEXT", str, "A design in the sheet's columns, such as '~ arm * visit + age'."),
    option(
        "--reference GROUP|COLUMN=GROUP",
        list[str],
        "The group that the others are compared with, by default the first. Repeat it for several columns.",
    ),
    option("--region COLUMN=LABEL", list[str], "Of slides, use only the spots with this label. Repeat it for several."),
    option("--expression", bool, "Also test each gene in each cell type."),
    option("--no-adjust", bool, "With --expression, learn no hidden factors, depth or shares from the genes."),
)
def compare(options: Options, console: Console) -> None:
    """Test which cell types and genes differ between samples."""
    check_folder(["comparison.csv", "comparison.html", *(["expression.csv"] if options.expression else [])], console)
    if options.expression and options.level == "state":
        raise InputError("Genes are tested in types, and not in states. Leave out expression=True, or level='state'.")
    bulk, design, model = _read_study(options)
    if options.groupby is None and options.formula is None:
        raise InputError(f"Say what to test, with groupby= or formula=. The columns are {listed(bulk.obs, 30)}.")
    design |= options.pick("groupby", "formula")
    design |= {"region": _region(options.region), "reference": _reference_groups(options.reference, bulk.obs)}

    changes = tl.compare(bulk, **design, **model)
    changes.attrs["notes"] = [console.spell(note) for note in changes.attrs["notes"]]
    console.tell(_describe_tests(changes, _CHANGES))
    files: Files = {"comparison.csv": changes.set_index("cell_type")}
    if not is_of_spots(bulk, _slots.FRACTIONS):
        shown = {"groups": design["groups"], "level": options.level}
        files["comparison.html"] = partial(report.write, bulk, comparison=changes, **shown)
    if options.expression:
        genes = tl.compare_expression(bulk, adjust=not options.no_adjust, **design)
        genes = genes.dropna(subset="p_value").sort_values(["fdr", "p_value"])
        console.tell(_describe_genes(genes))
        files["expression.csv"] = genes.set_index("cell_type")
    save(files, console)


@command(
    *_STUDY,
    option("--time-key COLUMN", str, "The time to the event, or to the end of follow-up.", ...),
    option("--event-key COLUMN", str, "Whether the event happened: 1 or 0, dead or alive.", ...),
    option("--event VALUE", list[str], "For other codes, one that means the event. Repeat it for each."),
)
def survival(options: Options, console: Console) -> None:
    """Test which cell types go with survival, by a Cox model for each."""
    check_folder(["survival.csv", "survival.png"], console)
    bulk, design, model = _read_study(options)
    outcome = options.pick("time_key", "event_key", "event")
    table = tl.survival(bulk, **outcome, **design, **model)
    console.tell(f"Hazard ratios are per doubling, relative to {table['relative_to'].iloc[0]}.")
    console.tell(_describe_tests(table, ["cell_type", "hazard_ratio"]))
    shown = options.pick("level", "quantity") | {"groups": design["groups"], "donor_key": design["donor_key"]}
    draw = partial(pl.survival, bulk, test=table, **outcome, **shown)
    save({"survival.csv": table.set_index("cell_type"), "survival.png": partial(write_plot, draw)}, console)


def _read_study(options: Options) -> tuple[AnnData, dict[str, Any], dict[str, Any]]:
    """Return the result with the sheet in `obs`, the keywords of every test, and those of a test of fractions."""
    if (path := options.result).suffix.lower() not in (".h5ad", ".zarr"):
        raise InputError(f"result= takes the folder that `scdeconv run` wrote, or its {RESULT_FILE}, not {path}.")
    bulk = io.read_bulk(path)
    _slots.load_table(bulk, _slots.FRACTIONS)
    if options.samples is not None:
        names = get.fit(bulk)["slide"] if is_of_spots(bulk, _slots.FRACTIONS) else bulk.obs_names
        obs = bulk.obs.set_axis(names.astype(str))
        sheet, absent = io.join_sheet(obs[~obs.index.duplicated()], options.samples, "samples")
        if absent:
            raise InputError(f"The sample sheet has no row for {listed(absent)}. Add them, under these names.")
        bulk.obs = bulk.obs.assign(**sheet.loc[obs.index].set_axis(bulk.obs_names))
    if bulk.obs.columns.empty:
        raise InputError("The run had no sample sheet, so there is nothing to test. Give one as samples=.")
    labels = list(load_fractions(bulk, _slots.FRACTIONS, options.quantity, options.level, None))
    design = {"covariates": options.covariates, "donor_key": none_or(options.donor_key)}
    design["groups"] = read_groups(options.groups, labels)
    return bulk, design, options.pick("level", "quantity", "reference_type") | {"present": options.present or ()}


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


def _describe_tests(table: pd.DataFrame, columns: list[str]) -> str:
    """Return the clearest rows of a test's table as text."""
    shown = table.sort_values("p_value", kind="stable")[[*columns, "lower", "upper", "p_value", "fdr"]][:_MOST_PRINTED]
    rest = f" The {len(shown)} with the least p-values are shown." if len(shown) < len(table) else ""
    return (
        f"{shown.to_string(index=False, float_format='{:.3g}'.format, na_rep='-')}\n"
        f"{(table['fdr'] < _FDR).sum()} of {table['fdr'].count()} tests have an FDR under {_FDR}.{rest}"
    )
