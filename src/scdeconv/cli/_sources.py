"""References that are open but not yet built, so that the options that name their labels are checked first."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from anndata import AnnData

from scdeconv import _slots, datasets, tl
from scdeconv._grouping import membership
from scdeconv._messages import InputError, listed, logger
from scdeconv._reference.groups import encode
from scdeconv._signature import components, is_signature
from scdeconv.cli._small_files import read_groups


@dataclass(frozen=True)
class Source:
    """A signature, or cells with the keywords of `build_signature`."""

    name: str
    data: AnnData
    keywords: dict[str, Any] = field(default_factory=dict)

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


@dataclass(frozen=True)
class Sources:
    """All that one command's signature is made of."""

    each: list[Source]
    gene_map: str | None
    cell_types: list[str] | None = None

    @property
    def several(self) -> bool:
        """Whether they are combined."""
        return len(self.each) > 1

    def labels(self) -> list[str]:
        """List the types that are kept."""
        labels = list(dict.fromkeys(label for source in self.each for label in source.labels()))
        if absent := [label for label in self.cell_types or () if label not in labels]:
            raise InputError(f"No reference has {listed(absent)}. Set cell_types= from {listed(labels, 40)}.")
        return self.cell_types or labels

    def read_groups(self, given: list[str] | None, level: str = "type") -> dict[str, list[str]] | None:
        """Read the groups, and refuse a label that is not there. Those that join references may name states too."""
        if not given:
            return None
        labels = self.labels()
        if self.several or level == "state":
            states = [label for source in self.each for label in source.labels(states=True)]
            labels = list(dict.fromkeys([*labels, *states])) if self.several else states or labels
        membership(labels, groups := read_groups(given, labels))
        return groups

    def signature(self, groups: dict[str, list[str]] | None = None, tissue: str | None = None) -> AnnData:
        """Return the one signature. `groups` become its types."""
        cell_types, signatures = self.cell_types and self.labels(), []
        for source in self.each:
            if self.several and not is_signature(source.data):
                logger.info(f"Building the signature of {source.name}.")
            signatures.append(source.signature(cell_types))
        if self.several or groups:
            signatures = [tl.combine(signatures, groups=groups, tissue=tissue, gene_map=self.gene_map)]
            signatures[0].uns["params"]["name"] = " + ".join(
                source.name if datasets.is_name(source.name) else Path(source.name).name for source in self.each
            )
        return signatures[0]
