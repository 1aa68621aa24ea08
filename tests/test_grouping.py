import pandas as pd
import pytest

from scdeconv import InputError
from scdeconv._grouping import donor_columns, membership

LABELS = ["CD4", "CD8", "B", "NK/T"]


@pytest.mark.parametrize(
    "groups",
    [
        {"T": ["CD4", "CD8"], "B cell": ("B",)},
        {"T": ["CD4", "CD8"], "B cell": "B"},
        {"CD4": "T", "CD8": "T", "B": "B cell"},
        pd.Series({"CD4": "T", "CD8": "T", "B": "B cell"}),
    ],
)
def test_every_form_gives_the_same_table(groups):
    expected = pd.DataFrame({"T": [1, 1, 0, 0], "B cell": [0, 0, 1, 0]}, index=LABELS)
    pd.testing.assert_frame_equal(membership(LABELS, groups), expected)


def test_the_rest_keep_their_names():
    assert membership(LABELS, {"Killer": "NK/T"}, keep_rest=True).columns.tolist() == ["Killer", "CD4", "CD8", "B"]
    assert membership(LABELS, {"CD8": "CD4"}, keep_rest=True)["CD4"].tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"T": ["CD4", "CD9"]}, "names 'CD9'"),
        ({"CD4": "T", "CD9": "T"}, "names 'CD9'"),
        ({"T": ["CD4"], "Helper": ["CD4"]}, "in both"),
        ({"T": []}, "nothing for 'T'"),
        ({"CD4": None}, "nothing for 'CD4'"),
        (["CD4"], "must be a mapping"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(InputError, match=message):
        membership(LABELS, groups)


def test_columns_named_as_donors_come_in_order_of_likelihood():
    obs = pd.DataFrame(columns=["mouse", "Patient ID", "donor_id", "donor_age", "donor", "USUBJID", 7])
    assert donor_columns(obs) == ["donor", "donor_id", "Patient ID", "USUBJID", "mouse"]
