"""The report of a deconvolution."""

from collections.abc import Sequence

import pandas as pd
from anndata import AnnData

from scdeconv import _slots
from scdeconv._grouping import Grouping
from scdeconv._messages import InputError, check_choice
from scdeconv._study.samples import Level
from scdeconv._version import __version__
from scdeconv.io import AnyPath, atomic_write, check_outputs
from scdeconv.report._contents import FDR, bulk_contents, group_sections, slide_contents


def write(
    bulk: AnnData,
    path: AnyPath,
    *,
    groupby: str | Sequence[str] | None = "auto",
    comparison: pd.DataFrame | None = None,
    groups: Grouping | None = None,
    level: Level = "type",
    title: str = "Cell-type fractions",
    key: str = _slots.FRACTIONS,
    overwrite: bool = False,
) -> None:
    """Save a report of a deconvolution as one HTML file, which needs neither a network nor scripts.

    It has the warnings, the fractions with their intervals, their differences between groups of samples, each sample's
    fit, what was read, and the genes that were used. Of a large cohort, the summaries cover every sample, and the
    tables list at most 200, those with a problem first. A result of spots gets a page of maps and of each slide's fit.

    Parameters
    ----------
    bulk
        Deconvolved samples.
    path
        The file to write.
    groupby
        One `obs` column or several, whose groups are drawn and tested with :func:`scdeconv.tl.compare`, each by
        itself. `"auto"` takes the first four that have 2 to 8 groups, other than donors and tissues.
    comparison
        A table from :func:`scdeconv.tl.compare`, to show in place of those tests.
    groups
        Types to sum first, as in :func:`scdeconv.get.fractions`.
    level
        `"type"` shows the cell types, and `"state"` the finer states inside them.
    title
        The page's heading.
    key
        The `key_added` of the deconvolution.
    overwrite
        Whether an existing file may be replaced.

    Examples
    --------
    >>> import scdeconv as sd
    >>> cells = sd.datasets.pbmc()
    >>> bulk = sd.pp.pseudobulk(cells, n_samples=12)
    >>> sd.tl.deconvolve(bulk, sd.tl.build_signature(cells))
    >>> bulk.obs["arm"] = ["placebo", "treated"] * 6
    >>> sd.report.write(bulk, "report.html", overwrite=True)
    """
    check_outputs([path], inputs=[bulk.filename], overwrite=overwrite)
    check_choice("level", level, ("type", "state"))
    shown = {"groups": groups, "level": level, "key": key}
    columns = [] if groupby is None else [groupby] if isinstance(groupby, str) else list(groupby)
    named = None if isinstance(groupby, str) and groupby == "auto" else columns
    if _slots.record(bulk, key)["method"] == "spots":
        if comparison is not None or named:
            raise InputError("A slide's report has no tests. Leave groupby= and comparison= out; use sd.tl.compare.")
        template, values = "slide.html.jinja", slide_contents(bulk, shown)
    else:
        template, values = "report.html.jinja", bulk_contents(bulk, shown)
        values |= {"sections": group_sections(bulk, named, comparison, shown), "fdr": FDR}

    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader(__package__, "")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["number"] = lambda value, style=",": format(value, style) if value == value else "\N{EN DASH}"
    page = pages.get_template(template).render(values, title=title, level=level, version=__version__)
    with atomic_write(path, overwrite=overwrite) as draft:
        draft.write_text(page, encoding="utf-8")
