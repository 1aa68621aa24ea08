"""References that are open but not yet built, so that the options that name their labels are checked first."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from anndata import AnnData

from scdeconv import _slots, datasets, io, tl
from scdeconv._grouping import membership
from scdeconv._messages import InputError, listed, logger
from scdeconv._reference.groups import encode
from scdeconv._reference.samples import Kind
from scdeconv._signature import components, is_signature
from scdeconv.cli._console import Console, Options
from scdeconv.cli._options import none_or, option, reading
from scdeconv.cli._small_files import read_genes, read_groups

_EACH = "Once, or once for each file."
REFERENCE = [
    option(
        "--reference NAME|PATH",
        list[str],
        "A name from `scdeconv references`, such as human/blood; a saved signature; or labelled cells or sorted "
        "samples: h5ad, zarr, Seurat or another R object, loom, Cell Ranger's output or a table. "
        "Repeat it to combine several.",
        ...,
    ),
    option("--labels FILE", list[Path], f"A table of cell names and their types. {_EACH}"),
    option("--groupby COLUMN", list[str], f"The column of types, by default cell_type. {_EACH}"),
    option("--state-key COLUMN", list[str], f"A column of finer labels, fitted as states. {_EACH}"),
    option("--tissue-key", str, "The column of tissues; 'none' pools them.", "auto", callback=none_or),
    option("--donor-key", str, "The column of donors; 'none' ignores them.", "auto", callback=none_or),
    option("--cell-types LABEL", list[str], "A label to keep. Repeat for each; by default all."),
    option("--kind", Kind, "Whether the reference is single cells or sorted samples.", "auto"),
    *reading("scale", "layer", "orientation", "decimal", "sheet", prefix="reference-"),
    option("--preset", tl.Preset, "Make every choice as that paper did, its solver too."),
    option("--genes markers|anova|FILE", str, "How to choose genes, or a file with one gene a line."),
    option("--n-markers", int, "The genes for each type, with --genes markers.", 50, min=1),
    option("--statistic", Literal["mean", "median"], "By default the mean of cells, and the median of samples."),
    option("--min-cells", int, "A type with fewer cells in a tissue borrows its profile.", 100),
    option("--fallback", str, "The tissue that lends profiles; 'auto' is blood; or 'none'.", "auto", callback=none_or),
    option("--background PATH", Path, "Bulk whose high genes are left out."),
    option(
        "--background-from",
        Literal["any", "own"],
        "Leave out genes that are high in any tissue, or in the same one.",
        "any",
    ),
]
SIGNATURE = [
    option(
        "--signature NAME|PATH",
        list[str],
        "A name from `scdeconv references`, the output of `scdeconv signature`, or a genes x cell types table. "
        "Repeat it to combine several.",
        ...,
    ),
    *reading("scale", "decimal", "sheet", prefix="signature-"),
]


class Source(NamedTuple):
    """A signature, or cells with the keywords of `build_signature`."""

    name: str
    data: AnnData
    keywords: dict[str, Any]

    def labels(self, *, states: bool = False) -> list[str]:
        """List its types, or its states."""
        if is_signature(self.data):
            return encode(components(self.data).obs["state"] if states else self.data.obs["cell_type"])[1]
        argument = "state_key" if states else "groupby"
        column = "cell_type" if "profiles" in self.data.uns else self.keywords[argument]
        return encode(_slots.column(self.data, column, argument))[1] if column else []

    def signature(self, cell_types: list[str] | None) -> AnnData:
        """Return the signature of those of `cell_types` that it has, which records the file that it came from."""
        kept = cell_types and [label for label in self.labels() if label in cell_types]
        if kept == []:
            raise InputError(f"{self.name} has none of cell_types=. Add one of {listed(self.labels(), 40)}.")
        if is_signature(self.data):
            return self.data[self.data.obs["cell_type"].isin(kept).to_numpy()].copy() if kept else self.data
        signature = tl.build_signature(self.data, cell_types=kept, **self.keywords)
        signature.uns["params"]["file"] = Path(self.name).name
        return signature


class Sources(NamedTuple):
    """All that one command's signature is made of."""

    each: list[Source]
    options: Options
    several: bool

    def labels(self) -> list[str]:
        """List the types that are kept."""
        labels = list(dict.fromkeys(label for source in self.each for label in source.labels()))
        cell_types = self.options.get("cell_types") or labels
        if absent := [label for label in cell_types if label not in labels]:
            raise InputError(f"No reference has {listed(absent)}. Set cell_types= from {listed(labels, 40)}.")
        return cell_types

    def read_groups(self) -> dict[str, list[str]] | None:
        """Read the groups, and refuse a label that is not there. Those that join references may name states too."""
        if not self.options.groups:
            return None
        labels = self.labels()
        if self.several or self.options.get("level") == "state":
            states = [label for source in self.each for label in source.labels(states=True)]
            labels = list(dict.fromkeys([*labels, *states])) if self.several else states or labels
        membership(labels, groups := read_groups(self.options.groups, labels))
        return groups

    def signature(self, groups: dict[str, list[str]] | None = None) -> AnnData:
        """Return the one signature. `groups` become its types."""
        cell_types, signatures = self.options.get("cell_types") and self.labels(), []
        for source in self.each:
            if self.several and not is_signature(source.data):
                logger.info(f"Building the signature of {source.name}.")
            signatures.append(source.signature(cell_types))
        if not (self.several or groups):
            return signatures[0]
        combined = tl.combine(signatures, groups=groups, **self.options.pick("tissue", "gene_map"))
        names = (source.name if datasets.is_name(source.name) else Path(source.name).name for source in self.each)
        combined.uns["params"]["name"] = " + ".join(names)
        return combined


@contextmanager
def open_sources(options: Options, console: Console) -> Iterator[Sources]:
    """Open each `--signature` or `--reference`. Within the block, a message means their options and not the bulk's."""
    with console.about("signature" if "signature" in options else "reference"):
        each = list(_read_signatures(options)) if "signature" in options else _open_references(options)
        yield Sources(each, options, several=len(each) > 1)


def _read_signatures(options: Options) -> Iterator[Source]:
    layout = options.pick("scale", "decimal", "sheet", prefix="signature_")
    for name in options.signature:
        found = datasets.find_signature(name) if datasets.is_name(name) else io.read_signature(name, **layout)
        yield Source(name, found, {})


def _open_references(options: Options) -> list[Source]:
    """Open each reference, and refuse options that would have no effect."""
    by_file = zip(*(_for_each_file(name, options) for name in ("labels", "groupby", "state_key")), strict=True)
    keywords = {
        **options.pick("kind", "preset", "n_markers", "statistic", "min_cells", "background", "background_from"),
        **options.pick("tissue_key", "donor_key", "fallback", "gene_map", "n_jobs"),
        **options.pick("scale", "layer", prefix="reference_"),
        "genes": options.genes if options.genes in (None, "anova", "markers") else read_genes(options.genes),
    }
    layout, sources = options.pick("orientation", "decimal", "sheet", prefix="reference_"), []
    for name in options.reference:
        if datasets.is_name(name):
            sources.append(Source(name, datasets.find_signature(name), {}))
            continue
        labels, groupby, state_key = next(by_file)
        data = io.read_reference(name, labels=labels, **layout)
        if data.obs.columns.empty:
            raise InputError(
                f"{name} has no labels. Give a table of the cells' names and types as labels=, or make one with "
                "sd.tl.label_cells. If its columns are cell types, it is a signature for sd.tl.deconvolve."
            )
        columns = {"groupby": groupby or "cell_type", "state_key": none_or(state_key or "none")}
        sources.append(Source(name, data, keywords | columns))
    changed = [each.name for each in REFERENCE[1:] if options[each.name] != each.default and each.name != "cell_types"]
    if changed and all(is_signature(source.data) for source in sources):
        raise InputError(
            f"{changed[0]}= is for building a signature from cells, and {sources[0].name} is a signature already. "
            "Leave it out."
        )
    return sources


def _for_each_file(name: str, options: Options) -> list[Any]:
    n_files, values = sum(not datasets.is_name(source) for source in options.reference), options[name] or [None]
    if len(values) not in (1, n_files):
        raise InputError(
            f"{name}= was given {len(values)} times. Give it once, or once for each file of reference= "
            f"({n_files}), in their order."
        )
    return values * n_files if len(values) == 1 else values
