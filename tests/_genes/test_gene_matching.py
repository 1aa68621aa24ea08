import gzip

import numpy as np
import pandas as pd
import pytest

from scdeconv import InputError
from scdeconv._genes import collapse, gene_lengths, gene_symbols, looks_like_probes, match_genes, read_gene_map

SYMBOLS = ["CD3E", "LYZ", "MS4A1", "TP53"]
ENSEMBL = ["ENSG00000198851", "ENSG00000090382", "ENSG00000156738", "ENSG00000141510"]
ENTREZ = ["916", "4069", "931", "7157"]
MOUSE = ["Cd3e", "Lyz2", "Ms4a1", "Trp53"]


def var(names, **columns):
    return pd.DataFrame(columns, index=list(names))


def matched(reference, bulk, **options):
    """The reference's name for each bulk row, or None."""
    match = match_genes(var(reference), var(bulk), **options)
    return [match.names[at] if at >= 0 else None for at in match.bulk]


FORMS = {
    "symbols": SYMBOLS,
    "lower case": [name.lower() for name in SYMBOLS],
    "spaces": [f" {name} " for name in SYMBOLS],
    "Ensembl": ENSEMBL,
    "versions": [f"{name}.12" for name in ENSEMBL],
    "Entrez": ENTREZ,
    "symbol|Entrez": list(map("|".join, zip(SYMBOLS, ENTREZ, strict=True))),
    "symbol_Ensembl": list(map("_".join, zip(SYMBOLS, ENSEMBL, strict=True))),
    "Entrez as floats": [f"{name}.0" for name in ENTREZ],
    "symbol (Entrez)": list(map("{} ({})".format, SYMBOLS, ENTREZ)),
    "StringTie": [f"MSTRG.{i}|{name}" for i, name in enumerate(SYMBOLS)],
    "genome_symbol": [f"GRCh38_{name}" for name in SYMBOLS],
    "Ensembl|symbol": list(map(".3|".join, zip(ENSEMBL, SYMBOLS, strict=True))),
}


@pytest.mark.parametrize("reference", FORMS)
@pytest.mark.parametrize("bulk", FORMS)
def test_any_two_kinds_of_id_match(reference, bulk):
    assert matched(FORMS[reference], FORMS[bulk][::-1]) == FORMS[reference][::-1]


@pytest.mark.parametrize(
    ("reference", "bulk", "expected"),
    [
        (["MARCH1", "SEPTIN2"], ["MARCHF1", "SEPT2"], ["MARCH1", "SEPTIN2"]),
        (["MARCH1"], ["MARCHF1", "MARCH1"], [None, "MARCH1"]),
        (["CD4"], ["CD4", "CD4-1", "CD4-2", "CD4", "CD4-18"], [*["CD4"] * 4, None]),
        (["NKX2", "NKX2-1"], ["NKX2", "NKX2-1"], ["NKX2", "NKX2-1"]),
        (["AC069544.1"], ["AC069544.2", "AC069544", "AC069544.1"], [None, None, "AC069544.1"]),
        (["CD99"], ["ENSG00000002586.20", "ENSG00000002586.20_PAR_Y"], ["CD99", "CD99"]),
        (["HLA-DRA"], ["HLA.DRA"], ["HLA-DRA"]),
        (["CD4", "---", "1-Mar"], ["CD4 /// CD8A", "---", "1-Mar", "CD4 /// CD4"], [None, None, None, "CD4"]),
    ],
)
def test_awkward_names(reference, bulk, expected):
    assert matched(SYMBOLS + reference, SYMBOLS + bulk) == SYMBOLS + expected


def test_columns_of_var_are_searched_and_the_pair_is_recorded():
    reference = var("abcd", feature_name=pd.Categorical(SYMBOLS))
    record = match_genes(reference, var([*"wxyz", "1-Mar"], Entrez_Gene_Id=[*map(float, ENTREZ), np.nan])).record
    assert (record["reference_column"], record["bulk_column"]) == ("feature_name", "Entrez_Gene_Id")
    assert (record["bulk_ids"], record["bulk_species"], record["n_bulk"], record["n_matched"]) == (
        "entrez",
        "human",
        5,
        4,
    )
    assert match_genes(var(SYMBOLS), var([*SYMBOLS, "1-Mar", "Sep-02"])).record["n_damaged"] == 2


def test_the_order_of_either_side_changes_nothing():
    rng = np.random.default_rng(0)
    reference, bulk = [*SYMBOLS, "LYZ-1", "MARCH1", "CD4"], [*ENSEMBL, "ENSG00000145416.3", "ENSG00000198851.2"]
    expected = dict(zip(bulk, [*SYMBOLS, "MARCH1", "CD3E"], strict=True))
    for _ in range(10):
        left, right = rng.permutation(reference), rng.permutation(bulk)
        assert match_genes(var(left), var(right)).names.tolist() == sorted([*SYMBOLS, "MARCH1"])
        assert dict(zip(right, matched(left, right), strict=True)) == expected


def test_species_are_crossed_only_on_request():
    assert matched(MOUSE, ["ENSMUSG00000032093.7", "ENSMUSG00000059552"]) == ["Cd3e", "Trp53"]
    for human in (SYMBOLS, ENSEMBL):
        with pytest.raises(InputError, match=r"mouse.*human.*gene_map='orthologs'"):
            matched(MOUSE, human)
    assert matched(MOUSE, ENSEMBL, gene_map="orthologs")[2:] == MOUSE[2:]
    assert matched(MOUSE, SYMBOLS, gene_map=dict(zip(SYMBOLS, MOUSE, strict=True))) == MOUSE
    with pytest.raises(InputError, match=r"human.*mouse"):
        matched(SYMBOLS, [f"{i}_at" for i in range(50)], gene_map={"1_at": "Cd3e", "2_at": "Ms4a1"})


@pytest.mark.parametrize(
    ("bulk", "remedy"),
    [
        ([f"ENST{i:011}.1" for i in range(50)], "transcript-to-gene"),
        ([f"{i}_s_at" for i in range(50)], "platform table"),
        ([str(i) for i in range(1, 9000)], "Row numbers"),
        (["CD3E", *(f"locus{i}" for i in range(50))], "only 1 genes"),
    ],
)
def test_too_few_matches_are_refused_with_examples(bulk, remedy):
    with pytest.raises(InputError, match=remedy) as error:
        matched([*SYMBOLS, "CD4", "CD8A"], bulk)
    assert f"'{bulk[1]}'" in str(error.value)
    assert "'LYZ'" in str(error.value)


def test_genes_without_names_are_not_matched_by_position():
    with pytest.raises(InputError, match="Row numbers"):
        matched(map(str, range(300)), map(str, range(200)))


def test_row_numbers_never_match_while_the_names_beside_them_do():
    numbers = [str(i) for i in range(3000) if i % 7]  # as after a filter
    for other in (numbers, SYMBOLS):
        with pytest.raises(InputError, match="Row numbers"):
            matched(other, numbers)
    match = match_genes(var("0134", feature_name=SYMBOLS), var("0123", gene_name=SYMBOLS[::-1]))
    assert match.names[match.bulk].tolist() == list("4310")


def test_a_column_under_any_header_is_searched_if_nothing_else_names_genes():
    bulk = var("abcd", kind=["CD4"] * 4, Description=SYMBOLS[::-1])
    assert match_genes(var(SYMBOLS), bulk).bulk.tolist() == [3, 2, 1, 0]
    assert gene_symbols(bulk).tolist() == SYMBOLS[::-1]
    for other in (var(MOUSE, human=SYMBOLS), var("abcd", nearest_gene=SYMBOLS)):
        with pytest.raises(InputError):
            match_genes(var(SYMBOLS), other)


def test_a_map_serves_through_any_of_its_columns_of_ids_and_is_read_again_when_changed(tmp_path):
    path, transcripts = tmp_path / "map.csv", ["ENSDART00000000001", "ENSDART00000000002"]
    for names in (["lyz", "tp53a"], ["tp53a", "lyz_2"]):
        pd.DataFrame({"locus": ["x100", "x200"], "isoform": transcripts, "symbol": names}).to_csv(path, index=False)
        assert matched(names, transcripts, gene_map=path) == names


def test_what_is_remembered_cannot_go_stale_or_be_changed():
    table = var("abcd", gene_name=SYMBOLS)
    for result in (gene_symbols(table), gene_lengths(table), match_genes(table, var(SYMBOLS)).bulk):
        result[:] = 0
    assert gene_lengths(table).all()
    assert match_genes(table, var(SYMBOLS)).bulk.tolist() == [0, 1, 2, 3]
    table.loc["a", "gene_name"] = "CD4"
    assert gene_symbols(table).tolist() == ["CD4", *SYMBOLS[1:]]


def test_probes_go_through_the_map_unless_both_sides_have_them():
    probes = ["1_at", "2_s_at", "3_x_at"]
    gene_map = dict(zip(probes, ["LYZ", "LYZ", "TP53"], strict=True))
    assert (looks_like_probes(var(probes)), looks_like_probes(var(SYMBOLS))) == (True, False)
    assert matched(ENSEMBL, probes, gene_map=gene_map) == [ENSEMBL[1], ENSEMBL[1], ENSEMBL[3]]
    assert match_genes(var(probes), var(SYMBOLS), gene_map=gene_map).reference.tolist() == [0, 0, 1]
    assert matched(probes, probes, gene_map=gene_map) == probes


@pytest.mark.parametrize(
    "text",
    [
        "ENST001.4\tLYZ\nENST002.1\tTP53\n",
        "probe,name\nENST001,LYZ\nENST002,TP53\n",
        '"","TXNAME","GENEID"\n"1","ENST001","LYZ"\n"2","ENST002","TP53"\n',
        "^PLATFORM = GPL1\n!platform_table_begin\n#ID = \nID\tGB_ACC\tGene Title\tGene Symbol\n"
        "ENST001\tU1\tlysozyme, c; 5' end\tLYZ\nENST002\tU2\tp53\tTP53\n!platform_table_end\n",
        "ID\tstart\tgene_assignment\nENST001\t1\tNM_1 // LYZ // c // 12q\nENST002\t2\tNM_2 // TP53 // p\n",
        '#!genome\n1\te\tgene\t1\t9\t.\t+\t.\tgene_id "G1"; gene_name "LYZ";\n'
        '1\te\texon\t1\t9\t.\t+\t.\tgene_id "G1"; transcript_id "ENST001.4";\n'
        '1\te\texon\t1\t9\t.\t-\t.\tgene_id "G2"; transcript_id "ENST002"; ref_gene_name "x"; gene_name "TP53";\n',
    ],
)
def test_gene_map_files(text, tmp_path):
    (tmp_path / "map.gz").write_bytes(gzip.compress(text.encode()))
    assert matched(SYMBOLS, ["ENST002.9", "ENST001"], gene_map=tmp_path / "map.gz") == ["TP53", "LYZ"]


def test_gene_map_objects():
    pairs = pd.Series(["LYZ", "TP53", "CD4", None], index=["a", "b", "b", "c"])
    for form in (pairs, pairs.to_frame(), pairs.reset_index(), pairs.reset_index().iloc[[0, 2, 1]]):
        assert read_gene_map(form) == {"a": "LYZ", "b": ""}
    for form in ([1], {}, "absent.csv", pd.DataFrame({"x": [1], "y": [2], "z": [3]})):
        with pytest.raises(InputError, match=r"gene_map=|absent\.csv"):
            read_gene_map(form)


def test_symbols_and_lengths(tmp_path):
    assert gene_symbols(var([*ENSEMBL, "spike"])).tolist() == [*SYMBOLS, "spike"]
    assert gene_symbols(var(["ENSMUSG00000030724"])).tolist() == ["Cd19"]
    assert gene_symbols(var(["MARCH1", "CD4"])).tolist() == ["MARCHF1", "CD4"]
    assert gene_symbols(var(["ENSDARG00000000001"], gene_name=["slc35a5"])).tolist() == ["slc35a5"]
    np.testing.assert_array_equal(gene_lengths(var(ENSEMBL)), gene_lengths(var(SYMBOLS)))
    titin, globin, spike = gene_lengths(var(["TTN", "HBB", "spike"]))
    assert (titin > 50_000, 600 < globin < 650, np.isnan(spike)) == (True, True, True)
    (tmp_path / "lengths.csv").write_text("length,gene\n700,TP53\n500,CD3E\nNA,LYZ\n")
    own = var(ENSEMBL, length=[500, 0, np.nan, 700])
    for source in (None, "length", {"TP53": 700, "CD3E": 500}, tmp_path / "lengths.csv"):
        np.testing.assert_array_equal(gene_lengths(own, source), [500, np.nan, np.nan, 700])
    for cell in ("1.300", "1,300"):
        (tmp_path / "lengths.csv").write_text(f"gene;length\nTP53;700\nCD3E;{cell}\n")
        with pytest.raises(InputError, match="'CD3E'"):
            gene_lengths(own, tmp_path / "lengths.csv")
    for source in ("width", {"x": 1}, {"TP53": -1}, 3):
        with pytest.raises(InputError, match="gene_length="):
            gene_lengths(own, source)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("how", ["sum", "max"])
def test_collapse_equals_pandas_in_any_column_order(how, dtype):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((4, 60)) < 0.3, np.nan, rng.random((4, 60))).astype(dtype)
    positions = rng.integers(-1, 30, 60)
    table = pd.DataFrame(values.T)
    expected = getattr(table.groupby(positions), how)(min_count=1)
    for order in (np.arange(60), rng.permutation(60)):
        result = collapse(values[:, order], positions[order], 30, how)
        assert result.dtype == dtype
        np.testing.assert_allclose(result, expected.reindex(range(30)).T, rtol=1e-6)


def test_real_genes_match_alike_as_symbols_and_as_ensembl_ids(shared):
    import anndata

    reference = anndata.read_h5ad(shared / "panel/references/pbmc3k.h5ad").var
    table = pd.read_csv(shared / "data/genes/human_grch38_ensembl_symbol.csv.gz").dropna(subset="symbol")
    by_symbol, by_id = (set(match_genes(reference, var(ids)).names) for ids in (table.symbol, table.ensgene + ".5"))
    assert len(by_symbol & by_id) > 0.995 * len(by_symbol | by_id) > 12_000


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]", "category"])
def test_names_mean_the_same_in_any_kind_of_column(dtype):
    names = pd.concat([pd.Series(part, dtype=dtype) for part in (["x", " CD3E", None], ["LYZ", "MARCH1"])])[1:]
    table = var(["a", "b", "c", "d"], gene_name=names.astype(dtype).array)
    assert gene_symbols(table).tolist() == ["CD3E", "b", "LYZ", "MARCHF1"]
