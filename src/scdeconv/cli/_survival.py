"""`scdeconv survival`: which cell types go with a longer or a shorter survival."""

from pathlib import Path
from typing import Annotated, Any

from anndata import AnnData
from typer import Option

from scdeconv import io, pl, tl
from scdeconv.cli._console import Console
from scdeconv.cli._declare import with_option_groups
from scdeconv.cli._folder import Writers, check_folder, save
from scdeconv.cli._options import Folder, none_or
from scdeconv.cli._study import Study, describe_tests

_PRINTED = ["cell_type", "hazard_ratio", "lower", "upper", "p_value", "fdr"]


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
    console.tell(describe_tests(table, _PRINTED))
    save(bulk, writers, out, console)


def _draw(bulk: AnnData, path: Path, *columns: str, **options: Any) -> None:
    from matplotlib import pyplot as plt

    pl.survival(bulk, *columns, **options)
    plt.savefig(path, dpi=200, format="png")
    plt.close()
