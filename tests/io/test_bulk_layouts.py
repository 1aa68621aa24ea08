import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from scdeconv import InputError
from scdeconv._genes import collapse, match_genes
from scdeconv.io import read_bulk, write_h5ad

STAR_ROWS = ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"]


def tsv(table, label="", **options):
    return table.to_csv(sep="\t", index_label=label, **options)


def assert_holds(bulk, counts, **options):
    """The genes, matched as a deconvolution matches them, have the clean table's values."""
    match = match_genes(counts[[]], bulk.var, **options)
    values = collapse(bulk.X, match.bulk, len(match.names), "sum")
    assert list(bulk.obs_names) == list(counts.columns)
    np.testing.assert_allclose(values, counts.loc[sorted(counts.index)].T)


def before(counts, **columns):
    return pd.concat([pd.DataFrame(columns, index=counts.index), counts], axis=1)


def feature_counts(counts, ids):
    paths = counts.rename(columns=lambda name: f"/data/{name}.Aligned.sortedByCoord.out.bam")
    table = before(paths, Chr="chr1;chr1", Start="1;50", End=900, Strand="+;+", Length=np.arange(12) + 1000)
    return '# Program:featureCounts v2.0.1; Command:"featureCounts" "-a"\n' + tsv(table.rename(ids.ensembl), "Geneid")


def gct_13(counts, ids):
    table = before(counts, symbol=counts.index, score=0.5).rename(ids.ensembl)
    header, body = tsv(table, "id").split("\n", 1)
    return f"#1.3\n12\t3\t2\t2\n{header}\ndose\tna\tna\t0\t1\t2\nsex\tna\tna\tf\tm\tf\n{body}"


def geo(counts, ids):
    return (
        '!Series_title\t"A, b"\n!Series_type\t"Expression profiling by array"\n\n'
        '!Sample_geo_accession\t"ctrl"\t"dose_1"\t"dose_2"\n'
        '!Sample_characteristics_ch1\t"sex: f"\t"age: 41"\t"sex: m"\n'
        '!Sample_characteristics_ch1\t"age: 30"\t"sex: m"\t""\n!series_matrix_table_begin\n'
        + tsv(counts, "ID_REF", quoting=csv.QUOTE_NONNUMERIC)
        + "!series_matrix_table_end\n"
    )


COHORTS = {
    "csv": lambda c, ids: c.to_csv(),
    "turned": lambda c, ids: c.T.to_csv(),
    "turned with notes": lambda c, ids: before(c.T, group=list("aab")).to_csv(index_label="sample"),
    "write.table": lambda c, ids: c.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "write.csv2": lambda c, ids: c.astype(float).to_csv(sep=";", decimal=",", quoting=csv.QUOTE_NONNUMERIC),
    "row numbers": lambda c, ids: c.rename_axis("gene").reset_index().to_csv(),
    "names last": lambda c, ids: c.assign(gene=c.index).to_csv(index=False),
    "commented header": lambda c, ids: tsv(c, "#gene"),
    "spreadsheet": lambda c, ids: "\ufeffCounts,,,\r\n,,,\r\n" + c.to_csv().replace("\n", "\r\n,,,\r\n"),
    "total row": lambda c, ids: pd.concat([c, c.sum().to_frame("Total").T]).to_csv(),
    "featureCounts": feature_counts,
    "nf-core": lambda c, ids: tsv(before(c, gene_name=c.index).rename(ids.ensembl + ".7"), "gene_id"),
    "GCT 1.2": lambda c, ids: "#1.2\n24\t3\n" + tsv(pd.concat([before(c / 2, Description="na")] * 2), "Name"),
    "GCT 1.3": gct_13,
    "GEO": geo,
    "cBioPortal": lambda c, ids: tsv(before(c, Entrez_Gene_Id=ids.entrez).rename({"TP53": ""}), "Hugo_Symbol"),
    "TCGA": lambda c, ids: tsv(c.rename(lambda gene: f"{gene}|{ids.entrez[gene]}"), "gene_id"),
}


@pytest.mark.parametrize("layout", COHORTS)
def test_a_cohort_in_any_layout_gives_the_clean_values_and_saves(layout, counts, ids, save, tmp_path):
    bulk = read_bulk(save(COHORTS[layout](counts, ids)))
    assert_holds(bulk, counts)
    assert bulk.n_vars == (24 if layout == "GCT 1.2" else 12)
    assert bulk.uns["read"].get("unit") == {"featureCounts": "counts", "GEO": "array"}.get(layout)
    write_h5ad(bulk, tmp_path / "bulk.h5ad")
    assert_holds(read_bulk(tmp_path / "bulk.h5ad"), counts)


def test_annotation_goes_to_var_and_obs(counts, ids, save):
    assert read_bulk(save(feature_counts(counts, ids))).var["length"].tolist() == list(range(1000, 1012))
    assert read_bulk(save(gct_13(counts, ids))).obs.to_dict("list") == {"dose": [0, 1, 2], "sex": list("fmf")}
    obs = read_bulk(save(geo(counts, ids))).obs
    assert obs["sex"].tolist() == list("fmm")
    np.testing.assert_array_equal(obs["age"], [30, 41, np.nan])


def htseq(column, ids):
    return tsv(column.rename(ids.ensembl), header=False) + "__no_feature\t99\n__ambiguous\t7\n"


def star(column, ids):
    table = pd.DataFrame({"both": column, "forward": column // 9, "reverse": column - column // 9})
    return "".join(f"{name}\t5\t5\t5\n" for name in STAR_ROWS) + tsv(table, header=False)


def gdc(column, ids):
    others = dict.fromkeys(["unstranded", "stranded_first", "stranded_second"], column * 2)
    measures = {**others, "tpm_unstranded": column, "fpkm_unstranded": 1.5, "fpkm_uq_unstranded": 2.5}
    table = before(pd.DataFrame(measures), gene_name=column.index, gene_type="protein_coding")
    header, body = tsv(table.rename(ids.ensembl + ".3"), "gene_id").split("\n", 1)
    summary = "".join(f"{name}\t\t\t5\t5\t5\t\t\t\n" for name in STAR_ROWS)
    return f"# gene-model: GENCODE v36\n{header}\n{summary}{body}"


def rsem(column, ids):
    lengths = {"transcript_id(s)": "ENST01,ENST02", "length": 1500.5, "effective_length": 1300.25}
    return tsv(pd.DataFrame({**lengths, "expected_count": column * 2, "TPM": column, "FPKM": 0.5}), "gene_id")


def salmon(column, ids):
    table = pd.DataFrame({"Length": 1500, "EffectiveLength": 1300.5, "TPM": column / 2, "NumReads": 3})
    return tsv(pd.concat([table.rename(lambda gene, k=k: f"tx{k}_{gene}") for k in "ab"]), "Name")


@pytest.mark.parametrize(
    ("write", "name", "unit"),
    [
        (htseq, "{}.htseq.counts", "counts"),
        (star, "{}_ReadsPerGene.out.tab", "counts"),
        (gdc, "{0}/{0}.rna_seq.augmented_star_gene_counts.tsv", "tpm"),
        (rsem, "{}.genes.results", "tpm"),
        (lambda column, ids: tsv(column.rename("value")[::-1], "gene"), "{}.tsv", None),
    ],
)
def test_one_file_a_sample(write, name, unit, counts, ids, save, tmp_path):
    paths = [save(write(counts[sample], ids), name.format(sample)) for sample in counts]
    sheet = save("id,dose\ndose_2,2\nctrl,0\ndose_1,1\nspare,9\n", "sheet.csv")
    for source in (paths, tmp_path):
        bulk = read_bulk(source, samples=sheet)
        assert_holds(bulk, counts)
        assert (bulk.n_vars, bulk.uns["read"].get("unit"), bulk.obs["dose"].tolist()) == (12, unit, [0, 1, 2])
    assert read_bulk(paths[0]).shape == (1, 12)


def test_measure_picks_a_column(counts, ids, save):
    path = save(rsem(counts["ctrl"], ids), "ctrl.genes.results")
    bulk = read_bulk(path, measure="counts")
    assert_holds(bulk, counts[["ctrl"]] * 2)
    assert (bulk.uns["read"]["unit"], bulk.var["length"].iloc[0]) == ("counts", 1300.25)
    with pytest.raises(InputError, match=r"measure=.*'expected_count'"):
        read_bulk(path, measure="reads")


def test_transcripts_need_a_table(counts, ids, save, tmp_path):
    for sample in counts:
        save(salmon(counts[sample], ids), f"{sample}/quant.sf")
    bulk = read_bulk(tmp_path)
    with pytest.raises(InputError, match="transcript-to-gene"):
        match_genes(counts[[]], bulk.var)
    assert_holds(bulk, counts, gene_map={name: name[4:] for name in bulk.var_names})


def test_a_gene_that_one_file_lacks_is_missing(counts, save):
    paths = [save(counts[["ctrl"]].to_csv(), "a.csv"), save(counts[["dose_1"]].drop("CD4").to_csv(), "b.csv")]
    np.testing.assert_array_equal(read_bulk(paths)[:, "CD4"].X.ravel(), [counts.loc["CD4", "ctrl"], np.nan])


def test_files_of_different_layouts_are_refused(counts, ids, save):
    with pytest.raises(InputError, match="one layout"):
        read_bulk([save(star(counts["ctrl"], ids), "a.tab"), save(rsem(counts["ctrl"], ids), "b.results")])


def test_gzip_xlsx_and_turned_h5ad(counts, tmp_path):
    counts.to_csv(tmp_path / "a.csv.gz")
    AnnData(counts.astype(np.float32)).write_h5ad(tmp_path / "a.h5ad")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Three samples"]}).to_excel(book, sheet_name="notes", index=False)
        counts.to_excel(book, sheet_name="counts", startrow=2, startcol=1)
    for name in ("a.csv.gz", "a.h5ad", "a.xlsx"):
        assert_holds(read_bulk(tmp_path / name), counts)


def test_a_wide_table_is_saved_in_blocks_and_comes_back_whole(counts, save, tmp_path):
    wide = pd.DataFrame(np.random.default_rng(0).integers(5000, size=(12, 300)), counts.index).add_prefix("s")
    write_h5ad(read_bulk(save(wide.to_csv())), tmp_path / "wide.h5ad")
    assert_holds(read_bulk(tmp_path / "wide.h5ad"), wide)


def test_two_worksheets_need_a_choice(counts, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        counts.to_excel(book, sheet_name="raw")
        (counts / 4).to_excel(book, sheet_name="scaled")
    with pytest.raises(InputError, match=r"sheet=.*'raw', 'scaled'"):
        read_bulk(tmp_path / "a.xlsx")
    assert_holds(read_bulk(tmp_path / "a.xlsx", sheet="scaled"), counts / 4)


@pytest.mark.parametrize("turn", [False, True])
def test_names_decide_orientation_and_shape_does_not(turn, counts, save):
    wide = pd.DataFrame(np.arange(12 * 60).reshape(12, 60), counts.index, [f"{i:03}" for i in range(60)])
    assert_holds(read_bulk(save((wide.T if turn else wide).to_csv())), wide)


def test_unknown_names_need_an_orientation(save):
    path = save(",xa,xb,xc\nya,1,2,3\nyb,4,5,6\n")
    with pytest.raises(InputError, match="orientation="):
        read_bulk(path)
    assert list(read_bulk(path, orientation="samples_in_rows").obs_names) == ["ya", "yb"]


def test_a_sample_sheet_joins_by_name(save):
    path = save("gene,007,NA,7\nCD4,1,2,3\nLYZ,4,5,6\n")
    obs = read_bulk(path, samples=save("sep=;\nMy study\n\nCD4/CD8;id\n9;8\n0,5;7\n1,5;NA\n2,5;007\n", "s.csv")).obs
    assert obs.to_dict() == {"CD4_CD8": {"007": 2.5, "NA": 1.5, "7": 0.5}}
    frame = pd.DataFrame({"group": list("abc")}, index=["7", "007", "NA"])
    assert read_bulk(path, samples=frame).obs["group"].tolist() == list("bca")
    for sheet, cause in [(frame[:2], "no row for 'NA'"), (frame.iloc[[0, 0, 1, 2]], "'7'"), (frame[:0], "No column")]:
        with pytest.raises(InputError, match=cause):
            read_bulk(path, samples=sheet)


@pytest.mark.parametrize(
    "extra",
    [
        {"gene_chr": ["1"] * 11 + ["X"], "gene_start": 100, "gene_end": 900, "gene_strand": "+", "gene_length": 800},
        {"Chromosome/scaffold name": 7, "Gene start (bp)": 100, "Gene end (bp)": 900, "Gene % GC content": 41.5},
        {"start_position": 100, "end_position": 900, "GC": 0.4},
        {"chrom": "chr1", "txStart": 100, "txEnd": 900, "exonCount": 4, "GC": 0.4, "score": 0},
        {"baseMean": 5.5, "log2FoldChange": -1.5, "lfcSE": 0.1, "stat": 2, "pvalue": 1e-5, "padj": 0.1},
        {"AvsB_log2FC": -1.5, "p-value(AvsB)": 0.01, "AvsB_FDR": 0.1},
        {"ENTREZID": 7157, "tax_id": 9606, "exon_length": 1500, "band": "17p13.1", "place": "1:100-900"},
    ],
)
@pytest.mark.parametrize("leading", [False, True])
def test_a_column_of_numbers_that_is_no_sample(extra, leading, counts, save):
    table = before(counts, **extra) if leading else counts.assign(**extra)
    assert_holds(read_bulk(save(tsv(table, "gene_id"), "gene_count.xls")), counts)


@pytest.mark.parametrize("name", ["Pvalb", "GC", "SD", "FC", "End", "X", "forward", "ctrl_count"])
def test_a_sample_may_have_a_name_like_annotation(name, counts, save):
    table = counts.rename(columns={"dose_1": name})
    assert_holds(read_bulk(save(tsv(table, "gene"))), table)


@pytest.mark.parametrize("form", ["{}_{}", "{1}.{0}", "{} ({})"])
def test_several_measures_of_each_sample(form, counts, save):
    parts = {"count": counts, "FPKM": counts / 4}
    table = pd.concat([part.rename(columns=lambda s, m=m: form.format(s, m)) for m, part in parts.items()], axis=1)
    path = save(tsv(table, "gene"))
    assert_holds(read_bulk(path), counts / 4)
    assert_holds(read_bulk(path, measure="counts"), counts)


def test_a_measure_among_samples_is_refused(counts, save):
    with pytest.raises(InputError, match=r"'TPM'.*samples=.*exclude="):
        read_bulk(save(tsv(counts.assign(TPM=counts["ctrl"] / 2), "gene")))


def test_cufflinks_is_one_sample(counts, ids, save):
    columns = {"class_code": "-", "gene_short_name": counts.index, "locus": "1:5-90", "length": "-", "coverage": "-"}
    measures = pd.DataFrame({"FPKM": counts["ctrl"], "FPKM_conf_lo": 1.5, "FPKM_conf_hi": 9e4, "FPKM_status": "OK"})
    table = before(measures, **columns).rename(lambda gene: f"XLOC_{ids.entrez[gene]:06}")
    assert_holds(read_bulk(save(tsv(table, "tracking_id"), "ctrl/genes.fpkm_tracking")), counts[["ctrl"]])


@pytest.mark.parametrize("n_samples", [1, 3])
@pytest.mark.parametrize("measures", [["normalized_count"], ["raw_count", "scaled_estimate", "transcript_id"]])
def test_firehose_has_two_header_rows(measures, n_samples, counts, ids, save):
    counts = counts.iloc[:, :n_samples]
    cells = {"normalized_count": counts, "scaled_estimate": counts, "raw_count": counts * 2}
    pairs = [(sample, measure) for sample in counts for measure in measures]
    table = pd.DataFrame({f"{s}{m}": cells[m][s] if m in cells else "uc001a.1,uc002b.2" for s, m in pairs})
    top = [
        "\t".join([corner, *row])
        for corner, row in zip(["Hybridization REF", "gene_id"], zip(*pairs, strict=True), strict=True)
    ]
    body = tsv(table.rename(lambda gene: f"{gene}|{ids.entrez[gene]}"), header=False)
    bulk = read_bulk(save("\n".join([*top, body]), "ctrl.txt"))
    assert_holds(bulk, counts)
    assert set(bulk.var) <= {"transcript_id"}


def test_rows_of_notes_above_and_below_the_header(counts, save):
    header, body = tsv(counts, "gene").split("\n", 1)
    for text in (f"{header}\narm\ta\tb\tb\n{body}", f"arm\ta\tb\tb\n{header}\n{body}"):
        bulk = read_bulk(save(text))
        assert_holds(bulk, counts)
        assert bulk.obs["arm"].tolist() == list("abb")


@pytest.mark.parametrize("corner", ["", "id", "X", "Unnamed: 0", "S.No."])
def test_row_numbers_are_neither_names_nor_a_sample(corner, counts, save):
    table = before(counts, Name=counts.index).set_axis(np.arange(12) * 3 + 1)
    bulk = read_bulk(save(table.to_csv(index_label=corner)))
    assert_holds(bulk, counts)
    assert list(bulk.var_names) == list(counts.index)


def test_entrez_ids_saved_as_floats(counts, ids, save):
    assert_holds(read_bulk(save(tsv(counts.rename(ids.entrez.astype(float)), "gene"))), counts)


def test_geo_with_carriage_returns_in_cells_or_no_rows(counts, ids, save):
    text = geo(counts, ids)
    assert read_bulk(save(text.replace('1"\t', '1\r"\t'))).obs["sex"].tolist() == list("fmm")
    with pytest.raises(InputError, match="supplementary"):
        read_bulk(save(text[: text.index('"CD3E"')] + "!series_matrix_table_end\n"))


def test_a_gct_with_more_notes_than_the_first_look_takes(counts, save):
    header, body = tsv(counts, "id").split("\n", 1)
    notes = "".join(f"note{i}\t1\t2\t3\n" for i in range(250))
    assert_holds(read_bulk(save(f"#1.3\n12\t3\t0\t250\n{header}\n{notes}{body}")), counts)


@pytest.mark.parametrize("form", ["{}_RNAseq_val_1", "{}_rep_val", "{}_Tp_adjacent", "Group_Validation_{}"])
def test_a_p_value_is_not_seen_across_the_words_of_a_samples_name(form, counts, save):
    table = counts.rename(columns=form.format)
    statistics = dict.fromkeys(["adj.P.Val", "p_val_adj", "KO.pval", "WaldPval", "p.adjust", "AvsBpadj", "qval"], 0.01)
    assert_holds(read_bulk(save(tsv(table.assign(**statistics), "gene"))), table)


def test_a_folder_keeps_its_samples_however_each_is_compressed(counts, tmp_path):
    for sample, ending in zip(counts, ["gz", "bz2", "xz"], strict=True):
        counts[[sample]].to_csv(tmp_path / f"{sample}.csv.{ending}")
    assert_holds(read_bulk(tmp_path), counts)


def test_a_workbook_that_geo_compressed(counts, tmp_path):
    counts.to_excel(tmp_path / "a.xlsx")
    (tmp_path / "a.xlsx.gz").write_bytes(gzip.compress((tmp_path / "a.xlsx").read_bytes()))
    assert_holds(read_bulk(tmp_path / "a.xlsx.gz"), counts)
