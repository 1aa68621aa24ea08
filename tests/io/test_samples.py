"""The rule for which columns are samples, on tables that are renamed, turned and saved in every format."""

import numpy as np
import pandas as pd
import pytest
import rdata

from scdeconv import InputError, ScdeconvWarning
from scdeconv.io import read_bulk, read_fractions, read_reference, read_signature

# Words that a reader could take for a measure, a summary, annotation, a title, a gap or a number
WORDS = [
    *["Total", "Sum", "Mean", "Median", "WT_full_length", "Length", "Width", "Start", "End", "GC", "Score", "Rank"],
    *["Index", "ID", "Name", "Sample", "Mixture", "Patient", "Cell", "Gene", "Symbol", "Type", "Strand", "Chr"],
    *["Locus", "FDR", "Stat", "Variance", "Coverage", "Copies", "TPM", "Counts", "CPM", "Reads", "Abundance"],
    *["WT_count", "A_vs_B_FC", "Pvalb", "NA", "None", "null", "007", "1e3", "2.5", "TP53", "MYC", "X", "T cell"],
    *["CD4+/CD25-", "β-cell", "forward", "unstranded", "Tx_start", "Tx_end", "Conf_high", "pvalue"],
]
ODD_GENES = ["CPM", "GC", "MAX", "SET", "TXN", "REST", "CDS1", "PVALB", "STAT1", "RANK", "SUM1", "Total", "NA", "Mean"]


def cohort(rng, n_genes=240, n_samples=5):
    means = (
        rng.lognormal(4, 2, (n_genes, 1)) * rng.lognormal(0, 0.5, (n_genes, n_samples)) * rng.uniform(0.3, 3, n_samples)
    )
    genes = [f"ENSG{i:011}" for i in range(n_genes)]
    return pd.DataFrame(rng.poisson(means).astype(float), genes, [f"S{i}" for i in range(n_samples)])


def to_rds(table, path):
    table = table.set_axis(table.index.astype(object)).set_axis(table.columns.astype(object), axis=1)
    rdata.write_rds(path, table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), object)))


WRITERS = {
    "a.csv": lambda table, path: table.to_csv(path),
    "a.tsv.gz": lambda table, path: table.to_csv(path, sep="\t", index_label=False),
    "a.txt": lambda table, path: table.to_csv(path, sep=";", decimal=","),
    "a.xlsx": lambda table, path: table.to_excel(path),
    "a.rds": to_rds,
}


@pytest.fixture(params=WRITERS)
def saved(request, tmp_path):
    def saved(table):
        WRITERS[request.param](table, tmp_path / request.param)
        return tmp_path / request.param

    return saved


def assert_holds(found, table):
    assert found.obs_names.tolist() == table.columns.tolist()
    assert found.var_names.tolist() == table.index.tolist()
    np.testing.assert_array_equal(found.to_df(), table.T)


def sheet_of(table):
    return pd.DataFrame({"sample": table.columns[::-1], "arm": "a"})


@pytest.mark.parametrize("turn", [False, True])
def test_awkward_names_give_the_same_values_or_a_question_that_a_sheet_settles(turn, saved):
    rng, n_asked = np.random.default_rng(0), 0
    for names in np.array_split(rng.permutation(WORDS).astype(object), 13):
        table = (
            cohort(rng, 60, len(names) + 1).set_axis([*names, "S1"], axis=1).sample(frac=1, axis=1, random_state=rng)
        )
        table.index = rng.permutation([*ODD_GENES, *table.index[len(ODD_GENES) :]]).tolist()
        path = saved(table.T if turn else table)
        assert_holds(read_bulk(path, samples=sheet_of(table)), table)
        try:
            assert_holds(read_bulk(path), table)
        except InputError as error:
            n_asked += 1
            message = str(error)
        else:
            continue
        assert "samples=" in message
        assert any(repr(name) in message for name in names)
    assert n_asked < 13


@pytest.mark.parametrize("read", [read_bulk, read_reference, read_signature])
def test_the_values_keep_a_sample_whose_name_only_hints(read, saved):
    table = cohort(np.random.default_rng(1)).set_axis(["WT_full_length", "Total", "Rank", "WT", "KO"], axis=1)
    assert_holds(read(saved(table)), table)


@pytest.mark.parametrize("turn", [False, True])
def test_annotation_and_summaries_are_no_samples(turn, saved):
    rng = np.random.default_rng(2)
    table = cohort(rng)
    facts = {"Length": rng.integers(200, 9000, 240), "Entrez_Gene_Id": rng.integers(1, 10**5, 240)}
    whole = table.assign(**facts, Total=table.sum(axis=1), Mean=table.mean(axis=1).round(), Median=table.median(axis=1))
    whole.loc["Total"] = whole.sum()
    found = read_bulk(saved(whole.T if turn else whole))
    assert_holds(found, table)
    np.testing.assert_array_equal(found.var["length"], facts["Length"])


def test_an_unknown_column_is_named_and_then_settled_either_way(saved):
    rng = np.random.default_rng(3)
    table = cohort(rng)
    path = saved(table.assign(distance=rng.integers(1, 10**5, 240)))
    with pytest.warns(ScdeconvWarning, match="'distance' are read as samples.*exclude="):
        assert read_bulk(path).n_obs == 6
    assert_holds(read_bulk(path, exclude=["distance"]), table)
    assert_holds(read_bulk(path, samples=sheet_of(table)), table)
    with pytest.raises(InputError, match=r"no row for 'S4'.*exclude="):
        read_bulk(path, samples=sheet_of(table)[1:])
    assert_holds(read_bulk(path, samples=sheet_of(table)[1:], exclude="S4"), table.drop(columns="S4"))
    with pytest.raises(InputError, match="exclude= names 'S9'"):
        read_bulk(path, exclude=["distance", "S9"])


def test_a_column_goes_with_a_warning_where_only_its_name_and_values_say_so(save):
    rng = np.random.default_rng(4)
    table = cohort(rng)
    with pytest.warns(ScdeconvWarning, match="'Median length' are not read as samples.*samples="):
        assert_holds(read_bulk(save(table.assign(**{"Median length": rng.integers(200, 9000, 240)}).to_csv())), table)


@pytest.mark.parametrize("name", ["S9", "Total", "Length"])
def test_a_failed_library_is_never_dropped(name, save):
    rng = np.random.default_rng(5)
    path = save(cohort(rng).assign(**{name: rng.poisson(0.02, 240)}).to_csv())
    if name == "Length":
        with pytest.raises(InputError, match="'Length'"):
            read_bulk(path)
    else:
        assert read_bulk(path).obs_names[-1] == name


def test_a_sample_that_starts_with_words_is_not_annotation(save):
    table = cohort(np.random.default_rng(6), 2000).astype({"S1": object})
    table.iloc[:250, 1] = "ND"
    with pytest.raises(InputError, match="'S1'"):
        read_bulk(save(table.to_csv()))


def test_a_sample_that_lacks_the_chosen_measure_is_named(save):
    table = cohort(np.random.default_rng(7))
    both = pd.concat([table.add_suffix("_count"), (table / 2).add_suffix("_FPKM").drop(columns="S4_FPKM")], axis=1)
    path = save(both.to_csv())
    with pytest.raises(InputError, match="'S4_count'"):
        read_bulk(path)
    assert_holds(read_bulk(path, measure="fpkm", exclude="S4_count"), table.iloc[:, :4] / 2)
    assert_holds(read_bulk(save(table.add_suffix("_FPKM").to_csv()), samples=sheet_of(table)), table)


def test_a_second_measure_beside_the_listed_samples_goes_with_a_warning(save):
    table = cohort(np.random.default_rng(9))
    with pytest.warns(ScdeconvWarning, match="'S0_CPM'"):
        assert_holds(
            read_bulk(save(table.join((table / 2).add_suffix("_CPM")).to_csv()), samples=sheet_of(table)), table
        )


def test_the_numbers_of_an_r_data_frame_have_no_decimal_mark_to_ask_about(tmp_path):
    table = pd.DataFrame({"a": [1.234, 856], "b": [5.0, 2.125]}, ["CD4", "LYZ"])
    to_rds(table, tmp_path / "a.rds")
    for decimal in (None, ","):
        assert_holds(read_bulk(tmp_path / "a.rds", decimal=decimal), table)


def test_a_list_of_names_settles_a_table_in_which_no_name_is_plain(save):
    table = cohort(np.random.default_rng(10), n_samples=2).set_axis(["Counts", "Tx_end"], axis=1)
    with pytest.raises(InputError, match=r"'Tx_end'.*samples="):
        read_bulk(save(table.to_csv()))
    assert_holds(read_bulk(save(table.to_csv()), samples=["Tx_end", "Counts"]), table)


def test_htseqs_attributes_are_no_samples(save):
    rows = "".join(f"ENSG{i:011}\tG{i}\t{i % 9 + 1}\t{3 * i}\n" for i in range(40))
    bulk = read_bulk(save(f"{rows}__no_feature\t\t\t40\n__ambiguous\t\t\t7\n", "liver.tsv"))
    assert (bulk.obs_names.tolist(), bulk.X.tolist()) == (["liver"], [list(range(0, 120, 3))])


@pytest.mark.parametrize("measure", [None, "count"])
@pytest.mark.parametrize("patients", [["P-1", "P-2", "P-3"], [1, 2, 3]])
@pytest.mark.parametrize("order", [["who", "transcript"], ["transcript", "who"]])
def test_a_long_table_is_refused_whatever_its_columns_are_called(order, patients, measure, counts, save):
    long = counts.set_axis(patients, axis=1).rename_axis(index="transcript", columns="who").stack().rename("count")
    with pytest.raises(InputError, match="Pivot"):
        read_bulk(save(long.reset_index()[[*order, "count"]].assign(time=5).to_csv(index=False)), measure=measure)


def test_a_screen_with_a_column_of_knocked_out_genes_is_not_long(counts, save):
    table = pd.concat([counts, counts + 1], axis=1).set_axis([f"S{i}" for i in range(6)], axis=1)
    assert_holds(read_bulk(save(table.T.assign(target=["MYC", "KRAS"] * 3, day=list("aabbcc")).to_csv())), table)


def test_fractions_keep_every_name(saved):
    table = pd.DataFrame(
        np.random.default_rng(8).random((3, 4)).round(2), ["Total", "Sum", "s"], ["Total", "GC", "Rank", "T"]
    )
    np.testing.assert_array_equal(read_fractions(saved(table)), table)
    assert read_fractions(saved(table.iloc[:, 1:].assign(Sum=table.iloc[:, 1:].sum(axis=1)))).shape == (3, 3)


def test_real_samples_of_any_tissue_are_told_from_real_lengths(shared, save):
    lengths = pd.read_csv(shared / "data/genes/human_gene_length.csv.gz", index_col=0).iloc[:, 0]
    tissues = pd.read_csv(shared / "data/tissues/gtex_tissue_means.csv.gz", index_col=0)
    genes = tissues.index.drop_duplicates(keep=False).intersection(lengths.index.drop_duplicates(keep=False))[::10]
    table = tissues.loc[genes].iloc[:, ::13].set_axis(["Total", "Rank", "a", "b", "c"], axis=1)
    assert_holds(read_bulk(save(table.assign(Length=lengths[genes]).to_csv())), table)


def test_samples_named_like_confidence_limits_do_not_vanish(save):
    table = cohort(np.random.default_rng(11), n_samples=4).set_axis(["a", "b", "SCI_upper", "SCI_lower"], axis=1)
    with pytest.raises(InputError, match=r"'SCI_upper', 'SCI_lower'.*samples="):
        read_bulk(save(table.to_csv()))
    assert_holds(read_bulk(save(table.to_csv()), samples=sheet_of(table)), table)
