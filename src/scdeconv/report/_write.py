"""Fill the page's template and save it."""

from importlib.resources import files
from typing import Any

from anndata import AnnData

from scdeconv import _slots
from scdeconv.io._atomic import AnyPath, atomic_write, check_outputs
from scdeconv.report._contents import contents


def write(
    bulk: AnnData,
    path: AnyPath,
    *,
    title: str = "Cell-type fractions",
    key: str = _slots.FRACTIONS,
    overwrite: bool = False,
) -> None:
    """Save a report of a deconvolution as one HTML file, which needs neither a network nor scripts.

    It has the warnings, the fractions with their intervals, each sample's fit, what was read, the gene funnel and
    each type's marker coverage. Of a large cohort, the summaries cover every sample, and the tables list at most 200,
    those with a problem first.

    Parameters
    ----------
    bulk
        Deconvolved samples.
    path
        The file to write.
    title
        The page's heading.
    key
        The `key_added` of the deconvolution.
    overwrite
        Whether an existing file may be replaced.
    """
    import jinja2

    from scdeconv import __version__

    check_outputs([path], inputs=[bulk.filename], overwrite=overwrite)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = _number
    template = environment.from_string(files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8"))
    page = template.render(title=title, version=__version__, **contents(bulk, key))
    with atomic_write(path, overwrite=overwrite) as draft:
        draft.write_text(page, encoding="utf-8")


def _number(value: Any, style: str = ",") -> str:
    return format(value, style) if value == value else "\N{EN DASH}"
