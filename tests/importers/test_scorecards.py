"""Scorecards as optbinning, scorecardpy and people write them."""

import sys
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from support.calculators import read_german_credit
from support.documents import read_document_text
from unlogit.importers.documents import read_document
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema, infer_schema
from unlogit.utils.errors import InputError

SCHEMA = Schema(
    [
        Input("age", "integer", 18, 90),
        Input("pay", low=0, high=100, missing=True),
        Input("home", "categorical", levels=("own", "rent", "for free")),
        Input("days", "integer", 0, 30, special=(-999,)),
    ]
)
AGES = np.arange(18, 91)


@pytest.fixture(scope="module")
def german():
    data = read_german_credit()
    rows = data[["duration_in_month", "age_in_years", "credit_amount", "purpose", "property", "housing"]].copy()
    rows["age_in_years"] = rows.age_in_years.mask(np.arange(len(rows)) % 9 == 0)
    rows["duration_in_month"] = rows.duration_in_month.mask(np.arange(len(rows)) % 11 == 0, -999)
    return rows, (data.creditability == "bad").astype(int)


def fit_optbinning(rows, labels, special_codes=None, **options):
    from optbinning import BinningProcess, Scorecard

    parameters = {"duration_in_month": {"special_codes": special_codes}, "purpose": {"cat_cutoff": 0.03}}
    process = BinningProcess(list(rows), max_n_prebins=6, binning_fit_params=parameters)
    card = Scorecard(process, LogisticRegression(), "min_max", {"min": 300, "max": 850}, **options)
    return card.fit(rows, labels, metric_special="empirical", metric_missing="empirical")


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_optbinning_table_gives_the_scores(tmp_path, german, dtype):
    rows, labels = german
    card = fit_optbinning(rows.astype(dict.fromkeys(["purpose", "property", "housing"], dtype)), labels)
    card.table().to_csv(tmp_path / "summary.csv", index=False)
    card.table("detailed").to_csv(tmp_path / "detailed.csv")
    card.table("detailed").to_excel(tmp_path / "detailed.xlsx")
    for name in ("summary.csv", "detailed.csv", "detailed.xlsx"):
        documented = read_document(tmp_path / name, infer_schema(rows))
        assert (documented.has_points, documented.is_link_stated) == (True, False)
        np.testing.assert_allclose(documented.model.predict(rows), card.score(rows), atol=1e-9)
        expected = {f"{name}: {text}" for name in rows for text in ("Special", "Missing")} - {"age_in_years: Missing"}
        assert set(documented.unreachable_terms) == expected
        assert set(documented.edge_errors.values()) == {0.005}


def test_optbinning_special_codes_apply_once_they_are_listed(tmp_path, german):
    rows, labels = german
    card = fit_optbinning(rows, labels, {"no record": [-999]})
    text, schema = card.table().to_csv(), infer_schema(rows)
    documented = read_document_text(tmp_path, text, schema)
    assert "duration_in_month: no record" in documented.unreachable_terms
    assert any("special codes" in note for note in documented.notes)
    documented = read_document_text(tmp_path, text.replace("no record", "[-999 -998]"), schema)
    np.testing.assert_allclose(documented.model.predict(rows), card.score(rows), atol=1e-9)


def test_optbinning_table_without_its_intercept_has_a_note(tmp_path, german):
    card = fit_optbinning(*german, intercept_based=True)
    documented = read_document_text(tmp_path, card.table().to_csv(), infer_schema(german[0]))
    assert "no intercept" in documented.notes[-1]


@pytest.mark.filterwarnings("ignore")
def test_scorecardpy_card_gives_the_scores(tmp_path, german, monkeypatch):
    # scorecardpy imports pkg_resources, which setuptools no longer ships, only to find its data set.
    monkeypatch.setitem(sys.modules, "pkg_resources", ModuleType("pkg_resources"))
    # It also expects stack() to drop missing values, as in pandas 2.
    stack_frame = pd.DataFrame.stack
    monkeypatch.setattr(pd.DataFrame, "stack", lambda frame: stack_frame(frame).dropna())
    import scorecardpy

    rows, labels = german
    data = rows.drop(columns=["purpose", "property"]).assign(y=labels)
    # The search for breaks fails under pandas 3.
    breaks = {
        "duration_in_month": [12, 24],
        "age_in_years": [26, 35, "Inf%,%missing"],
        "credit_amount": [1400, 4000.5],
        "housing": ["own", "for free%,%rent"],
    }
    with pd.option_context("future.infer_string", False):
        data = data.astype({"housing": object})
        data.columns = data.columns.astype(object)
        bins = scorecardpy.woebin(
            data,
            "y",
            list(breaks),
            breaks_list=breaks,
            special_values={"duration_in_month": [-999]},
            no_cores=1,
            ignore_datetime_cols=False,
        )
        evidence = scorecardpy.woebin_ply(data, bins, no_cores=1).drop(columns="y")
        card = scorecardpy.scorecard(bins, LogisticRegression().fit(evidence, labels), evidence.columns)
        expected = scorecardpy.scorecard_ply(data, card).score
        text = pd.concat(card).to_csv()
    assert all(part in text for part in ("basepoints", "%,%", "missing", "-999"))
    documented = read_document_text(tmp_path, text, infer_schema(rows))
    assert (documented.has_points, documented.unreachable_terms) == (True, ())
    assert np.array_equal(documented.model.predict(rows), expected)


def compute_points(documented, input_index, codes):
    rows = np.tile([18.0, 0, 0, 0], (len(codes), 1))
    rows[:, input_index] = codes
    return documented.model.compute_scores(rows)[:, 0].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "variable,bin,points\nage,<=24,5\nage,<=34,10\nage,<=49,22\nage,>49,31\n",
        "variable,bin,coefficient\nage,>=50,31\nage,>=35,22\nage,25+,10\nage,<25,5\n",
        "variable,bin,points\nage,<25,5\nage,25-34,10\nage,<50,22\nage,else,31\n",
        "variable,bin,points\nage,>49,31\nage,>34,22\nage,>24,10\nage,>0,5\n",
        "term,points\nage <= 24,5\nage<=34,10\nage ≤ 49,22\nage > 49,31\n",
        "term,points\nbase,5\n[age >= 25],5\n[age >= 35],12\n[age >= 50],9\n",
        "term,coefficient\nbase,5\nage >= 25,5\nage >= 35,12\nage >= 50,9\n",
        "VAR_NAME,MIN_VALUE,MAX_VALUE,SCORE\nage,18,24,5\nage,25,34,10\nage,35,49,22\nage,50,,31\n",
        "variable,from (>=),to (<),points\nage,-inf,25,5\nage,25,35,10\nage,35,50,22\nage,50,inf,31\n",
        "variable;min (>=);max (<);points\nage;0;24,2;5,0\nage;24,2;35;10\nage;35;50;22\nage;50;1.000,0;31\n",
        "variable,min,max,points\nage,,24,5\nage,,34,10\nage,,49,22\nage,50,,31\n",
    ],
)
def test_band_notations_give_the_same_points(tmp_path, text):
    documented = read_document_text(tmp_path, text, SCHEMA)
    assert compute_points(documented, 0, AGES) == np.array([5, 10, 22, 31])[np.digitize(AGES, [25, 35, 50])].tolist()
    assert documented.edge_errors == ({(0, 24.2): 0.05} if "24,2;" in text else {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variable,bin,points\nage,>=30,1\nage,>=50,2\n", "lines 2 and 3.*overlap"),
        ("variable,bin,points\nage,<30,0\nage,>=30,1\nage,>=50,2\n", "lines 3 and 4.*overlap"),
        ("variable,bin,points\nage,<=30,1\nage,>=30,2\n", "overlap"),
        ("variable,bin,points\nage,18-30,1\nage,30-50,2\n", "overlap"),
        ("variable,bin,coefficient\nage,<30,1\nage,<50,2\n", "overlap"),
        ("term,points\nage >= 75,2\nage >= 65,1\n", "overlap"),
        ("variable,min,max,points\nage,18,30,1\nage,30,50,2\n", "overlap"),
        ("variable,min,max,points\npay,0,30,1\npay,31,50,2\n", "which ends belong"),
        ('variable,bin,points\npay,"[0.01, 0.01)",1\n', "show_digits"),
        ("variable,bin,points\nhome,['own' ... 'rent'],1\n", "abbreviated"),
        ("variable,bin,points\nhome,['own' 'rent'],1\nhome,['rent'],2\n", "line 3.*line 2 has too"),
        ("variable,bin,points\nage,<30,1\nhome,A151,1\nhome,A152,2\n", "levels of 'home', but none of"),
        ("variable,bin,points\npay,<30,1\npay,,2\n", "line 3.*has bins"),
        ("variable;bin;points\ndays;[1,000, 2,000];1\n", "as a bin such as"),
        ("variable;bin;points\npay;<1.000;1,5\n", "may separate thousands"),
        ("variable;min;max;points\nage;1,000;2,000;1\n", "thousands separator"),
        ("term,coefficient\npay,1\npay_2,1\n", "no such input"),
        ("term,coefficient\ndays,1\ndays_2,1\n", "neither an input nor a known level"),
        ("variable,bin,points\nage,young,1\n", "as a bin such as"),
        ("variable,bin,woe,coefficient\nage,<30,0.4,0.9\n", "weights of evidence"),
    ],
)
def test_ambiguous_card_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_document_text(tmp_path, text, SCHEMA)


BANDS = st.tuples(st.sampled_from(["<", "<=", ">", ">=", "-"]), st.integers(20, 26), st.integers(0, 3))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from([0, 1]), st.lists(BANDS, min_size=2, max_size=4))
def test_any_bands_give_the_first_match_or_an_error(tmp_path_factory, input_index, bands):
    values = np.arange(18, 32, 0.5 if input_index else 1)
    lines, conditions = ["variable,bin,points"], []
    for points, (relation, edge, width) in enumerate(bands, 1):
        text = f'"[{edge}, {edge + width}]"' if relation == "-" else f"{relation}{edge}"
        lines.append(f"{SCHEMA.inputs[input_index].name},{text},{points}")
        between = (edge <= values) & (values <= edge + width)
        conditions.append(
            {"<": values < edge, "<=": values <= edge, ">": values > edge, ">=": values >= edge, "-": between}[relation]
        )
    try:
        documented = read_document_text(tmp_path_factory.getbasetemp(), "\n".join(lines), SCHEMA)
    except InputError as error:
        assert "overlap" in str(error) or "has too" in str(error)
        assert np.sum(conditions, axis=0).max() > 1
    else:
        assert (
            compute_points(documented, input_index, values) == np.select(conditions, range(1, len(bands) + 1)).tolist()
        )


@pytest.mark.parametrize(
    "text",
    [
        "['rent' 'for free']",
        "['rent', 'for free']",
        "[np.str_('rent'), np.str_('for free')]",
        "[rent, for free]",
        "rent, for free",
        "rent%,%for free",
        "else",
    ],
)
def test_level_lists_give_the_same_points(tmp_path, text):
    documented = read_document_text(tmp_path, f'variable,bin,points\nhome,own,3\nhome,"{text}",7\n', SCHEMA)
    assert compute_points(documented, 2, [0, 1, 2]) == [3, 7, 7]


def test_pair_of_integers_is_a_list_beside_other_lists(tmp_path):
    documented = read_document_text(tmp_path, 'variable,bin,points\ndays,"[1, 3]",5\ndays,[2],7\n', SCHEMA)
    assert compute_points(documented, 3, [1, 2, 3]) == [5, 7, 5]


@pytest.mark.parametrize("text", ["-999", "Special"])
def test_special_value_takes_precedence_over_its_bin(tmp_path, text):
    documented = read_document_text(tmp_path, f"variable,bin,points\ndays,<5,10\ndays,5+,20\ndays,{text},3\n", SCHEMA)
    assert compute_points(documented, 3, [-999, 0, 5]) == [3, 10, 20]


def test_special_value_adds_to_a_formula_but_replaces_a_band(tmp_path):
    for term, expected in (("[days < 5]", 13), ("days: <5", 3)):
        documented = read_document_text(tmp_path, f"term,points\n{term},10\ndays=-999,3\n", SCHEMA)
        assert compute_points(documented, 3, [-999]) == [expected]


def test_unreachable_rows_are_listed_and_bins_outside_the_range_are_kept(tmp_path):
    documented = read_document_text(
        tmp_path,
        "variable,bin,points\nage,<95,1\nage,95+,2\nage,Missing,3\nage,-1,4\npay,<7.50,5\npay,>=7.50,6\npay,Missing,7\n"
        "home,['own' 'boat'],8\nhome,['rent' 'for free'],9\n",
        SCHEMA,
    )
    assert documented.unreachable_terms == ("age: Missing", "age: -1", "home: boat")
    assert {"[age >= 95]", "missing(pay)"} < set(documented.model.term_names)
    assert (documented.edge_errors, documented.notes) == ({(1, 7.5): 0.005}, ())


@pytest.mark.parametrize(
    ("rows", "expected_note"),
    [
        ("home=rent,1\nhome=for free,2", None),
        ("home=rent,1", "['own', 'for free']"),
        ("home=rent,0\nhome=for free,2", "['own']"),
        ("home=rent,1\nhome=for free,2\nhome=owner,3", "['own']"),
        ("age 30-39,1\nage 50+,2", "[39 < age < 50]"),
        ("pay,1", "missing 'pay'"),
    ],
)
def test_unlisted_value_has_a_note_unless_it_is_the_only_reference(tmp_path, rows, expected_note):
    notes = read_document_text(tmp_path, f"term,coefficient\n{rows}\n", SCHEMA).notes
    assert expected_note in notes[0] if expected_note else not notes


def test_too_many_overlapping_bins_are_refused(tmp_path):
    with pytest.raises(InputError, match="the limit is 1,000"):
        read_document_text(tmp_path, "variable,bin,points\n" + "".join(f"pay,<{n},1\n" for n in range(1001)), SCHEMA)


def test_range_columns_beside_slopes_are_not_bins(tmp_path):
    documented = read_document_text(tmp_path, "term,coef,min,max\nage,0.5,18,90\ndays,2,0,30\n", SCHEMA)
    assert documented.model.term_names == ("age", "days")
