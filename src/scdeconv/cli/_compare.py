"""`scdeconv compare`: what differs between the samples of a result."""

from typing import Annotated, Any

import pandas as pd
from anndata import AnnData
from typer import Option

from scdeconv import _slots, io, report, tl
from scdeconv._messages import InputError, listed
from scdeconv._study.slides import is_of_spots
from scdeconv.cli._console import Console
from scdeconv.cli._declare import with_option_groups
from scdeconv.cli._folder import Writers, check_folder, save
from scdeconv.cli._options import Folder
from scdeconv.cli._study import FDR, Study, describe_tests

_PRINTED = [
    "term",
    "group",
    "reference",
    "cell_type",
    "log2_fold_change",
    "lower",
    "upper",
    "p_value",
    "fdr",
    "share_change",
]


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
    design = _region(region) | {"formula": formula, "reference": _reference_groups(reference, bulk.obs)}
    changes = tl.compare(bulk, groupby, **design, **model, **fractions)
    changes.attrs["notes"] = [console.spell(note) for note in changes.attrs["notes"]]
    console.tell(describe_tests(changes, _PRINTED))
    if expression:
        design |= {"covariates": model["covariates"], "donor_key": model["donor_key"], "groups": fractions["groups"]}
        genes = tl.compare_expression(bulk, groupby, adjust=not no_adjust, **design)
        genes = genes.dropna(subset="p_value").sort_values(["fdr", "p_value"])
        console.tell(_describe_genes(genes))
    save(bulk, writers, out, console)


def _region(given: list[str] | None) -> dict[str, Any]:
    labels: dict[str, list[str]] = {}
    for column, equals, label in (text.partition("=") for text in given or ()):
        if not equals:
            raise InputError(f"Give region= as 'COLUMN=LABEL', and not as {column!r}.")
        labels.setdefault(column, []).append(label)
    return {"region": labels} if labels else {}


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
    hit, change = genes["fdr"] < FDR, genes["log2_fold_change"]
    counts = pd.DataFrame({"genes tested": 1, "up": hit & (change > 0), "down": hit & (change < 0)})
    counts = counts.groupby([genes[name] for name in ("term", "group", "cell_type")], observed=True).sum()
    return f"\nGenes with an FDR under {FDR}:\n{counts.reset_index().to_string(index=False)}"
