"""The options, in groups that each make one or two calls of the library."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from anndata import AnnData
from typer import Option

from scdeconv import datasets, io
from scdeconv._genes import gene_lengths
from scdeconv._measurement import BulkReader, Scale, Unit
from scdeconv._measurement.table import PlatformChoice
from scdeconv._messages import InputError
from scdeconv._model import Method
from scdeconv._reference.samples import Kind
from scdeconv._signature import is_signature
from scdeconv.cli._small_files import read_cell_sizes, read_genes, read_normal
from scdeconv.cli._sources import Source, Sources
from scdeconv.io import Orientation
from scdeconv.tl import Preset

SCALE = "The scale of the values. Logs must be declared unless the values prove their base."
_GENE_CHOICES = (None, "anova", "markers")

ScaleOption = Annotated[Scale, Option(help=SCALE)]
CountsLayer = Annotated[str | None, Option(help="A layer's name, X or raw. By default the slot nearest to counts.")]
OrientationOption = Annotated[Orientation, Option(help="Where a table's genes are. By default their names show it.")]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The decimal mark, where 1,234 could be read both ways.")]
Sheet = Annotated[str | None, Option(help="The worksheet, R object or assay, for a file with several.")]
Folder = Annotated[Path, Option(metavar="FOLDER", help="The folder for the results.")]
Force = Annotated[bool, Option("--force", help="Replace earlier results. Inputs are never replaced.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors.")]
Groups = Annotated[
    list[str] | None,
    Option(
        metavar="FILE|GROUP=LABEL,LABEL",
        help="Sum cell types into broader ones: a table of labels and their groups, or repeat this for each group.",
    ),
]
Quantity = Literal["cells", "rna"]
MethodOption = Annotated[Method | None, Option(help="By default robust, unless the signature names another.")]
UnknownOption = Annotated[bool, Option("--unknown", help="Estimate the share of RNA that no type explains.")]
Malignant = Annotated[
    list[str] | None,
    Option(
        metavar="LABEL|true|false",
        help="For tumours: a label of malignant cells, repeated for several; 'true' if the reference has none. "
        "A public reference marks its own, which 'false' turns off.",
    ),
]


def read_malignant(given: list[str] | None) -> list[str] | bool | None:
    """Read `--malignant` as labels, or as Python's `True` or `False`."""
    words = [word.lower() for word in given or ()]
    return words == ["true"] if words in (["true"], ["false"]) else given


def none_or(text: str) -> str | None:
    """Read `none` as Python's `None`."""
    return None if text.lower() == "none" else text


@dataclass(frozen=True)
class Common:
    """What every command takes."""

    force: Force = False
    quiet: Quiet = False
    gene_map: Annotated[
        str | None,
        Option(metavar="FILE|GPL", help="IDs to genes: a table, GTF, GEO platform (GPL570), or 'orthologs'."),
    ] = None
    n_jobs: Annotated[int | None, Option(min=1, help="Threads. By default, every core.")] = None


@dataclass(frozen=True)
class Bulk:
    """The samples to deconvolve."""

    bulk: Annotated[
        list[Path],
        Option(
            metavar="PATH",
            help="A table, xlsx, h5ad, zarr or R file. For one file a sample, give their folder or repeat this.",
        ),
    ]
    samples: Annotated[
        Path | None,
        Option(metavar="FILE", help="A sample sheet, joined by the samples' names. The report compares its groups."),
    ] = None
    exclude: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A column that is no sample, or one to leave out. Repeat for each."),
    ] = None
    scale: ScaleOption = "auto"
    unit: Annotated[Unit, Option(help="'counts' are reads of whole transcripts, corrected for gene length.")] = "auto"
    gene_length: Annotated[
        str | None, Option(metavar="FILE|COLUMN", help="Gene lengths. By default the bulk's own, or built-in ones.")
    ] = None
    layer: Annotated[str | None, Option(help="The layer of an h5ad or zarr to use in place of X.")] = None
    orientation: OrientationOption = "auto"
    measure: Annotated[
        str | None, Option(help="The column to take from a one-sample file: its header, counts, tpm or fpkm.")
    ] = None
    decimal: Decimal = None
    sheet: Sheet = None

    def read(self, common: Common) -> AnnData:
        """Read the samples, and refuse a wrong layer, scale or table of lengths before any slow step."""
        reading = {name: getattr(self, name) for name in ("samples", "orientation", "measure", "decimal", "sheet")}
        bulk = io.read_bulk(self.bulk, exclude=self.exclude or (), **reading)
        BulkReader.open(bulk, self.layer, self.scale)
        if self.gene_length is not None:
            gene_lengths(bulk.var, self.gene_length, gene_map=common.gene_map)
        return bulk


@dataclass(frozen=True)
class Reference:
    """Public references, saved signatures, cells or sorted samples, and how the last two become a signature."""

    reference: Annotated[
        list[str],
        Option(
            metavar="NAME|PATH",
            help="A name from `scdeconv references`, such as human/blood; a saved signature; or labelled cells or "
            "sorted samples: h5ad, zarr, Seurat or another R object, loom, Cell Ranger's output or a table. "
            "Repeat it to combine several.",
        ),
    ]
    labels: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A table of cell names and their types. Once, or once for each file."),
    ] = None
    groupby: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The column of types, by default cell_type. Once, or once for each file."),
    ] = None
    state_key: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A column of finer labels, fitted as states. Once, or once for each file."),
    ] = None
    tissue_key: Annotated[str, Option(help="The column of tissues; 'none' pools them.")] = "auto"
    donor_key: Annotated[str, Option(help="The column of donors; 'none' ignores them.")] = "auto"
    cell_types: Annotated[
        list[str] | None, Option(metavar="LABEL", help="A label to keep. Repeat for each; by default all.")
    ] = None
    kind: Annotated[Kind, Option(help="Whether the reference is single cells or sorted samples.")] = "auto"
    reference_scale: ScaleOption = "auto"
    reference_layer: CountsLayer = None
    reference_orientation: OrientationOption = "auto"
    reference_decimal: Decimal = None
    reference_sheet: Sheet = None
    preset: Annotated[Preset | None, Option(help="Make every choice as that paper did, its solver too.")] = None
    genes: Annotated[
        str | None, Option(metavar="markers|anova|FILE", help="How to choose genes, or a file with one gene a line.")
    ] = None
    n_markers: Annotated[int, Option(min=1, help="The genes for each type, with --genes markers.")] = 50
    statistic: Annotated[
        Literal["mean", "median"] | None, Option(help="By default the mean of cells, and the median of samples.")
    ] = None
    min_cells: Annotated[int, Option(help="A type with fewer cells in a tissue borrows its profile.")] = 100
    fallback: Annotated[str, Option(help="The tissue that lends profiles; 'auto' is blood; or 'none'.")] = "auto"
    background: Annotated[Path | None, Option(metavar="PATH", help="Bulk whose high genes are left out.")] = None
    background_from: Annotated[
        Literal["any", "own"], Option(help="Leave out genes that are high in any tissue, or in the same one.")
    ] = "any"

    def open(self, common: Common) -> Sources:
        """Open each reference, and refuse options that would have no effect."""
        reading: dict[str, Any] = {n: getattr(self, f"reference_{n}") for n in ("orientation", "decimal", "sheet")}
        by_file = zip(*map(self._for_each_file, ("labels", "groupby", "state_key")), strict=True)
        shared, sources = self._keywords(common), []
        for name in self.reference:
            if datasets.is_name(name):
                sources.append(Source(name, datasets.find_signature(name)))
                continue
            labels, groupby, state_key = next(by_file)
            data = io.read_reference(name, labels=labels, **reading)
            if data.obs.columns.empty:
                raise InputError(
                    f"{name} has no labels. Give a table of the cells' names and types as labels=, or make one with "
                    "sd.tl.label_cells. If its columns are cell types, it is a signature for sd.tl.deconvolve."
                )
            columns = {"groupby": groupby or "cell_type", "state_key": none_or(state_key or "none")}
            sources.append(Source(name, data, shared | columns))
        changed = [f.name for f in fields(self)[1:] if getattr(self, f.name) != f.default and f.name != "cell_types"]
        if changed and all(is_signature(source.data) for source in sources):
            raise InputError(
                f"{changed[0]}= is for building a signature from cells, and {self.reference[0]} is a signature "
                "already. Leave it out."
            )
        return Sources(sources, common.gene_map, self.cell_types)

    def _keywords(self, common: Common) -> dict[str, Any]:
        same = ("kind", "preset", "n_markers", "statistic", "min_cells", "background", "background_from")
        return {
            **{name: getattr(self, name) for name in same},
            **{name: none_or(getattr(self, name)) for name in ("tissue_key", "donor_key", "fallback")},
            "genes": self.genes if self.genes in _GENE_CHOICES else read_genes(str(self.genes)),
            "scale": self.reference_scale,
            "layer": self.reference_layer,
            "gene_map": common.gene_map,
            "n_jobs": common.n_jobs,
        }

    def _for_each_file(self, option: str) -> list[Any]:
        n_files, values = sum(not datasets.is_name(source) for source in self.reference), getattr(self, option)
        if len(values := values or [None]) not in (1, n_files):
            raise InputError(
                f"{option}= was given {len(values)} times. Give it once, or once for each file of reference= "
                f"({n_files}), in their order."
            )
        return values * n_files if len(values) == 1 else values


@dataclass(frozen=True)
class SavedSignature:
    """Signatures that were built earlier, or published."""

    signature: Annotated[
        list[str],
        Option(
            metavar="NAME|PATH",
            help="A name from `scdeconv references`, the output of `scdeconv signature`, or a genes x cell types "
            "table. Repeat it to combine several.",
        ),
    ]
    signature_scale: ScaleOption = "auto"
    signature_decimal: Decimal = None
    signature_sheet: Sheet = None

    def open(self, common: Common) -> Sources:
        """Read each signature."""
        reading: dict[str, Any] = {name: getattr(self, f"signature_{name}") for name in ("scale", "decimal", "sheet")}
        each = [
            Source(
                name, datasets.find_signature(name) if datasets.is_name(name) else io.read_signature(name, **reading)
            )
            for name in self.signature
        ]
        return Sources(each, common.gene_map)


@dataclass(frozen=True)
class Fit:
    """How the samples are fitted."""

    method: MethodOption = None
    unknown: UnknownOption = False
    malignant: Malignant = None
    normal: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="For tumours: the samples that --samples marks as holding no tumour."),
    ] = None
    platform: Annotated[
        PlatformChoice, Option(help="Whether the bulk was measured in the same way as the reference, or in another.")
    ] = "auto"
    tissue: Annotated[
        str | None, Option(help="One of the signature's tissues, or the column of --samples that names each sample's.")
    ] = None
    cell_size: Annotated[
        str,
        Option(metavar="auto|reference|FILE", help="RNA per cell: the reference's own, or a table of types and sizes."),
    ] = "auto"
    quantile_map: Annotated[
        bool | None,
        Option(help="Map samples onto the reference's distribution. By default only for the refges preset."),
    ] = None
    permutations: Annotated[int, Option(min=0, help="With --method nu_svr, the shuffles behind each p-value.")] = 0

    def arguments(self, labels: list[str], obs: pd.DataFrame, bulk: Bulk, common: Common) -> dict[str, Any]:
        """Return the keywords of `deconvolve`."""
        return {
            **vars(self),
            **{name: getattr(bulk, name) for name in ("scale", "unit", "gene_length", "layer")},
            "malignant": read_malignant(self.malignant),
            "normal": read_normal(self.normal, obs),
            "cell_size": read_cell_sizes(self.cell_size, labels),
            "gene_map": common.gene_map,
            "n_jobs": common.n_jobs,
        }
