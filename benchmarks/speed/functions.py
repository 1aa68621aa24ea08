"""Every public function and command, each beside its baseline."""

import io
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from inspect import signature
from typing import NamedTuple

import anndata
import numpy as np
import pandas as pd
import rdata
import scanpy as sc
from matplotlib.figure import Figure
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from statsmodels.duration.hazard_regression import PHReg

import scdeconv as sd
from benchmarks.cases import DATA
from benchmarks.speed import baselines, inputs
from benchmarks.speed.measure import command, once
from benchmarks.speed.ratios import IMPORT_SCANPY
from benchmarks.spots import large_slide

SIZES = {"small": (2000, 10), "usual": (20_000, 100), "large": (200_000, 1000)}


class Case(NamedTuple):
    work: object
    baseline_name: str
    baseline: object
    clock: Callable = once


class Workload:
    """So many cells and samples, and what is made of them. Each part is made when it is first needed."""

    def __init__(self, n_cells, n_samples, folder):
        self.n_cells, self.n_samples, self.folder = n_cells, n_samples, folder

    @cached_property
    def cells(self):
        return inputs.cells(self.n_cells)

    @cached_property
    def signature(self):
        return sd.tl.build_signature(self.cells)

    @cached_property
    def bulk(self):
        return sd.tl.deconvolve(inputs.samples(self.n_samples), self.signature, copy=True)

    @cached_property
    def table(self):
        return sd.get.fractions(self.bulk)

    @cached_property
    def truth(self):
        return self.table * np.random.default_rng(0).lognormal(0, 0.2, self.table.shape)

    @cached_property
    def labelled(self):
        sd.tl.label_cells(self.cells, self.signature, key_added="found")
        return self.cells

    @cached_property
    def cells_file(self):
        return inputs.write_cells(self.n_cells, self.folder / "cells.h5ad")

    @cached_property
    def bulk_file(self):
        self.bulk.to_df().T.round(2).to_csv(self.folder / "bulk.csv")
        return self.folder / "bulk.csv"

    @cached_property
    def slide(self):
        slide = large_slide(self.cells, self.n_cells // 4, 1000, np.random.default_rng(0))
        return sd.tl.deconvolve_spots(slide, self.signature, copy=True)

    @cached_property
    def slide_folder(self):
        return inputs.write_slide(self.slide, self.folder / "slide")

    @cached_property
    def studies(self):
        paths = inputs.PBMC, inputs.PBMC.with_name("pbmc_kang_8donors.h5ad")
        return [sd.tl.build_signature(path) for path in paths]

    @cached_property
    def cohort(self):
        """Enough samples to test each gene in each type."""
        return sd.tl.deconvolve(inputs.samples(max(self.n_samples, 100)), self.signature, copy=True)

    def saved(self, write, value, name):
        write(value, self.folder / name, overwrite=True)
        return self.folder / name

    def nnls(self):
        return "`nnls` loop", partial(baselines.nnls, *inputs.shared_genes(self.signature, self.bulk))

    def moments(self):
        return "`sc.get.aggregate`", partial(baselines.moments, self.cells)


def _deconvolve(method, w):
    profiles = w.signature if method in ("robust", "nnls") else inputs.abis()
    baseline = partial(baselines.nnls, *inputs.shared_genes(profiles, w.bulk))
    return Case(partial(sd.tl.deconvolve, w.bulk, profiles, method=method, key_added="other"), "`nnls` loop", baseline)


def _separability(w):
    def by_hand():
        some = w.cells[:2000]
        points = PCA(50, random_state=0).fit_transform(np.log1p(some.X.toarray()))
        return LinearDiscriminantAnalysis().fit(points, some.obs["cell_type"])

    return Case(partial(sd.tl.separability, w.cells, w.signature), "PCA and LDA of 2,000 cells", by_hand)


def _cell_type_expression(w):
    def by_hand(profiles, samples):
        parts = (weights[:, None] * profiles.T + 1e-9 for weights in w.table.to_numpy())
        return [(part * (sample / part.sum(axis=0))).astype("f4") for part, sample in zip(parts, samples, strict=True)]

    baseline = partial(by_hand, *inputs.shared_genes(w.signature, w.bulk))
    return Case(partial(sd.tl.cell_type_expression, w.bulk), "NumPy, in proportion", baseline)


def _compare_expression(w):
    shares = sd.get.fractions(w.cohort).to_numpy()
    design = np.hstack([shares, shares * (w.cohort.obs[["group"]] == "a").to_numpy()])
    baseline = partial(np.linalg.lstsq, design, w.cohort.X)
    return Case(partial(sd.tl.compare_expression, w.cohort, "group"), "`numpy.linalg.lstsq`", baseline)


def _by_name(w):
    baseline = partial(baselines.nnls, *inputs.shared_genes(sd.datasets.reference("human/blood"), w.bulk))
    return Case(partial(sd.tl.deconvolve, w.bulk, "human/blood", key_added="other"), "`nnls` loop", baseline)


def _parse_r(path):
    with warnings.catch_warnings(action="ignore"):
        return rdata.parser.parse_file(path)


def _label_cells(w):
    genes = w.labelled.uns["found"]["genes"]
    baseline = partial(baselines.correlate, w.cells, w.signature, genes)
    return Case(partial(sd.tl.label_cells, w.cells, w.signature, key_added="found"), "`numpy.corrcoef`", baseline)


def _draw(plot):
    figure = Figure()
    plot(fig=figure) if "fig" in signature(plot).parameters else plot(ax=figure.subplots())
    figure.savefig(io.BytesIO(), format="png")


def _bare_plot():
    return "a bare scatter plot", partial(_draw, lambda ax: ax.scatter(range(100), range(100)))


def _plot(plot, data, **options):
    return lambda w: Case(partial(_draw, partial(plot, data(w), **options)), *_bare_plot())


def _across_tissues(w):
    return sd.tl.cross_validate(w.cells, design="tissues", tissue_key="donor", donor_key=None, n_folds=2, n_samples=8)


def _read(read, path, baseline=pd.read_csv, name="`pandas.read_csv`"):
    return Case(partial(read, path), name, partial(baseline, path))


def _write(write, value, path, baseline, name):
    return Case(partial(write, value, path, overwrite=True), name, partial(baseline, path))


def _published(load, pattern):
    files = list((DATA / "published").glob(pattern))
    return lambda w: Case(load, "`pandas.read_csv`", lambda: [pd.read_csv(file) for file in files])


def _atomic_write(w):
    def write():
        with sd.io.atomic_write(w.folder / "note.txt", overwrite=True) as draft:
            draft.write_text("note")

    return Case(write, "`Path.write_text`", partial((w.folder / "note.txt").write_text, "note"))


def _command(w, name, out="out", **options):
    arguments = [part for option, value in options.items() for part in (f"--{option}", value)]
    return Case(
        ("-m", "scdeconv", name, *arguments, "--out", w.folder / out, "--force"),
        "`import scanpy`",
        IMPORT_SCANPY,
        command,
    )


CASES = {
    "tl.aggregate_profiles": lambda w: Case(
        partial(sd.tl.aggregate_profiles, w.cells), "`sc.get.aggregate`, medians", partial(baselines.medians, w.cells)
    ),
    "tl.build_signature": lambda w: Case(partial(sd.tl.build_signature, w.cells), *w.moments()),
    "tl.label_cells": _label_cells,
    "tl.cross_validate": lambda w: Case(
        partial(sd.tl.cross_validate, w.cells),
        "`sc.get.aggregate` for each fold",
        lambda: [baselines.moments(w.cells[w.cells.obs["donor"] != donor]) for donor in w.cells.obs["donor"].unique()],
    ),
    "tl.separability": _separability,
    "pp.pseudobulk": lambda w: Case(
        partial(sd.pp.pseudobulk, w.cells, n_samples=w.n_samples),
        "a sparse product",
        partial(baselines.sum_random_cells, w.cells, w.n_samples),
    ),
    "tl.deconvolve": partial(_deconvolve, "robust"),
    "tl.deconvolve nnls": partial(_deconvolve, "nnls"),
    "tl.deconvolve nu_svr": partial(_deconvolve, "nu_svr"),
    "tl.deconvolve epsilon_svr": partial(_deconvolve, "epsilon_svr"),
    "tl.deconvolve human/blood": _by_name,
    "tl.deconvolve_spots": lambda w: Case(
        partial(sd.tl.deconvolve_spots, w.slide, w.signature),
        "one sparse product",
        partial(w.slide.X.dot, np.ones((w.slide.n_vars, w.signature.n_obs), np.float32)),
    ),
    "tl.combine": lambda w: Case(
        partial(sd.tl.combine, w.studies), "`anndata.concat`", partial(anndata.concat, w.studies, index_unique="-")
    ),
    "tl.calibrate": lambda w: Case(partial(sd.tl.calibrate, w.bulk, w.truth, w.signature), *w.nnls()),
    "tl.cell_type_expression": _cell_type_expression,
    "tl.evaluate": lambda w: Case(
        partial(sd.tl.evaluate, w.bulk, w.truth),
        "`corrwith`, both ways",
        lambda: [w.table.corrwith(w.truth, axis=axis) for axis in (0, 1)],
    ),
    "tl.compare": lambda w: Case(
        partial(sd.tl.compare, w.bulk, "group"), "`ttest_ind`", partial(stats.ttest_ind, w.table[::2], w.table[1::2])
    ),
    "tl.compare repeated": lambda w: Case(
        partial(sd.tl.compare, w.bulk, "group", donor_key="donor"),
        "`ttest_rel`",
        partial(stats.ttest_rel, w.table[::2], w.table[1::2]),
    ),
    "tl.survival": lambda w: Case(
        partial(sd.tl.survival, w.bulk, "days", "died", donor_key=None),
        "statsmodels' `PHReg` for each type",
        lambda: [PHReg(w.bulk.obs["days"], np.log2(w.table[[name]]), w.bulk.obs["died"]).fit() for name in w.table],
    ),
    "tl.compare_expression": _compare_expression,
    "get.fractions": lambda w: Case(partial(sd.get.fractions, w.bulk), "`DataFrame.copy`", w.table.copy),
    "get.fit": lambda w: Case(partial(sd.get.fit, w.bulk), "`DataFrame.copy`", w.bulk.obsm["fractions_fit"].copy),
    "io.read_bulk": lambda w: _read(sd.io.read_bulk, w.bulk_file),
    "io.read_bulk R": lambda w: _read(sd.io.read_bulk, inputs.R_BULK, _parse_r, "`rdata`'s parser"),
    "io.read_reference R": lambda w: _read(sd.io.read_reference, inputs.R_CELLS, _parse_r, "`rdata`'s parser"),
    "io.read_visium": lambda w: Case(
        partial(sd.io.read_visium, w.slide_folder),
        "`sc.read_10x_h5`",
        partial(getattr(sc, "io", sc).read_10x_h5, w.slide_folder / "filtered_feature_bc_matrix.h5"),
    ),
    "io.read_reference": lambda w: _read(
        sd.io.read_reference, w.cells_file, partial(anndata.read_h5ad, backed="r"), "`read_h5ad`, backed"
    ),
    "io.read_signature": lambda w: _read(sd.io.read_signature, w.saved(sd.io.write_signature, w.signature, "s.csv")),
    "io.read_fractions": lambda w: _read(sd.io.read_fractions, w.saved(sd.io.write_fractions, w.table, "f.csv")),
    "io.as_signature": lambda w: Case(
        partial(sd.io.as_signature, w.signature.to_df().T), "`AnnData.copy`", w.signature.copy
    ),
    "io.write_signature": lambda w: _write(
        sd.io.write_signature, w.signature, w.folder / "s.csv", w.signature.to_df().T.to_csv, "`to_csv`"
    ),
    "io.write_fractions": lambda w: _write(
        sd.io.write_fractions, w.table, w.folder / "f.csv", w.table.to_csv, "`to_csv`"
    ),
    "io.write_h5ad": lambda w: _write(
        sd.io.write_h5ad, w.bulk, w.folder / "b.h5ad", w.bulk.copy().write_h5ad, "`write_h5ad`"
    ),
    "io.atomic_write": _atomic_write,
    "io.check_outputs": lambda w: Case(
        partial(sd.io.check_outputs, [w.folder / "new.csv"]), "`Path.exists`", w.folder.exists
    ),
    "datasets.pbmc": lambda w: Case(sd.datasets.pbmc, "`pbmc68k_reduced`", sc.datasets.pbmc68k_reduced),
    "datasets.catalogue": lambda w: Case(sd.datasets.catalogue, "`DataFrame.copy`", w.table.copy),
    "datasets.reference": lambda w: Case(
        partial(sd.datasets.reference, "human/breast_cancer"),
        "`rdata`'s parser",
        partial(_parse_r, DATA / "published/catalogue/BRCA_refPhi.RDS"),
    ),
    "datasets.download": _published(partial(sd.datasets.download, "human/refges"), "Pre.reference.csv"),
    "datasets.refges": _published(sd.datasets.refges, "Pre.reference.csv"),
    "datasets.seq_immucc": _published(sd.datasets.seq_immucc, "SignatureMatrix.*"),
    "datasets.seq_immucc_genes": _published(sd.datasets.seq_immucc_genes, "SignatureMatrix.*"),
    "datasets.tissue_immucc": _published(partial(sd.datasets.tissue_immucc, "lung"), "Lung.*"),
    "datasets.tissue_immucc_genes": _published(sd.datasets.tissue_immucc_genes, "*.sig.matrix.csv"),
    "pl.fractions": _plot(sd.pl.fractions, lambda w: w.bulk),
    "pl.fit": _plot(sd.pl.fit, lambda w: w.bulk),
    "pl.signature": _plot(sd.pl.signature, lambda w: w.signature),
    "pl.sources": _plot(sd.pl.sources, lambda w: w.signature),
    "pl.condition_curve": _plot(sd.pl.condition_curve, lambda w: sd.tl.build_signature(w.cells[:], genes="anova")),
    "pl.lda": _plot(sd.pl.lda, lambda w: sd.tl.separability(w.cells, w.signature)),
    "pl.label_scores": _plot(sd.pl.label_scores, lambda w: w.labelled, key="found"),
    "pl.agreement": _plot(sd.pl.agreement, lambda w: sd.tl.evaluate(w.bulk, w.truth)),
    "pl.bland_altman": _plot(sd.pl.bland_altman, lambda w: sd.tl.evaluate(w.bulk, w.truth)),
    "pl.comparison": _plot(sd.pl.comparison, lambda w: sd.tl.compare(w.bulk, "group")),
    "pl.by_type": _plot(sd.pl.by_type, lambda w: w.bulk, groupby="group"),
    "pl.covariate": _plot(sd.pl.covariate, lambda w: w.bulk, x="age"),
    "pl.heatmap": _plot(sd.pl.heatmap, lambda w: w.bulk),
    "pl.paired": _plot(sd.pl.paired, lambda w: w.bulk, groupby="group"),
    "pl.survival": _plot(sd.pl.survival, lambda w: w.bulk, time_key="days", event_key="died", donor_key=None),
    "pl.volcano": _plot(sd.pl.volcano, lambda w: sd.tl.compare_expression(w.cohort, "group")),
    "pl.spots": _plot(sd.pl.spots, lambda w: w.slide),
    "pl.cross_tissue": _plot(sd.pl.cross_tissue, _across_tissues),
    "report.write": lambda w: Case(
        partial(sd.report.write, w.bulk, w.folder / "r.html", overwrite=True), *_bare_plot()
    ),
    "scdeconv run": lambda w: _command(w, "run", reference=w.cells_file, bulk=w.bulk_file),
    "scdeconv signature": lambda w: _command(w, "signature", "out.h5ad", reference=w.cells_file),
    "scdeconv deconvolve": lambda w: _command(
        w, "deconvolve", signature=w.saved(sd.io.write_signature, w.signature, "s.h5ad"), bulk=w.bulk_file
    ),
    "scdeconv validate": lambda w: _command(w, "validate", reference=w.cells_file),
    "scdeconv spots": lambda w: _command(w, "spots", "spots", slide=w.slide_folder, reference=inputs.PBMC),
    "scdeconv label": lambda w: _command(w, "label", "labels.csv", cells=w.cells_file, reference=inputs.PBMC),
    "scdeconv compare": lambda w: _command(
        w, "compare", "compared", result=w.saved(sd.io.write_h5ad, w.bulk, "b.h5ad"), groupby="group"
    ),
    "scdeconv calibrate": lambda w: _command(
        w,
        "calibrate",
        "out.h5ad",
        signature=w.saved(sd.io.write_signature, w.signature, "s.h5ad"),
        bulk=w.bulk_file,
        measured=w.saved(sd.io.write_fractions, w.truth.div(w.truth.sum(axis=1), axis=0), "f.csv"),
    ),
    "scdeconv references": lambda w: Case(("-m", "scdeconv", "references"), "`import scanpy`", IMPORT_SCANPY, command),
    "scdeconv demo": lambda w: _command(w, "demo"),
}
# These take no input whose size could differ.
ONE_SIZE = ("datasets.", "io.atomic_write", "io.check_outputs", "io.read_bulk R", "io.read_reference R", "tl.combine")
ONE_SIZE += ("scdeconv references", "scdeconv demo")


def untimed():
    """List the public functions that have no case."""
    modules = ("tl", "pp", "get", "io", "pl", "report", "datasets")
    names = (f"{module}.{name}" for module in modules for name in getattr(sd, module).__all__ if name.islower())
    return [name for name in names if name not in CASES]
