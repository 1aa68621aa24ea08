"""Fill a page's template and save it."""

from collections.abc import Mapping
from typing import Any

from scdeconv._version import __version__
from scdeconv.io import AnyPath, atomic_write


def write_page(template: str, values: Mapping[str, Any], path: AnyPath, *, title: str, overwrite: bool) -> None:
    """Save a template that extends page.html.jinja, whose frame needs the values `record` and `colors`."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _number
    page = environment.get_template(template).render(values, title=title, version=__version__)
    with atomic_write(path, overwrite=overwrite) as draft:
        draft.write_text(page, encoding="utf-8")


def _number(value: Any, style: str = ",") -> str:
    return format(value, style) if value == value else "\N{EN DASH}"
