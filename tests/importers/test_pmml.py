"""The expected values follow the PMML 4.4 standard, and JPMML-Evaluator where the standard is silent."""

import gzip
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special

from support.calculators import fit_german_scorecard, load_german_credit
from support.pmml import (
    build_call,
    build_characteristic,
    build_document,
    build_element,
    build_inline_table,
    build_interval,
    build_predicate,
    build_table,
)
from unlogit.importers.pmml import elements, read_pmml
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.utils.errors import InputError

SCHEMA = Schema(
    [
        Input("age", "integer", 0, 90),
        Input("pay", low=0, high=100, missing=True),
        Input("debt", low=1, high=50),
        Input("home", "categorical", levels=("own", "rent", "with parents"), missing=True),
    ]
)
ROWS = pd.DataFrame(
    itertools.product(
        (0, 3, 18, 30, 31, 90), (0, 2.5, 10, 40, 100, np.nan), (1, 10, 50), (*SCHEMA["home"].levels, None)
    ),
    columns=SCHEMA.names,
)
AGE, PAY, DEBT = (ROWS[name].to_numpy(dtype=float) for name in ("age", "pay", "debt"))
IS_OWNER, IS_HOME_MISSING = ROWS.home.eq("own").to_numpy(), ROWS.home.isna().to_numpy()
LINE = build_table(1.5, age=0.2)
TRUE = "<True/>"


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, schema=SCHEMA):
        (tmp_path / "model.pmml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_pmml(tmp_path / "model.pmml", schema)

    return write_and_read


def build_regression(*children, **options):
    return build_document(SCHEMA, "RegressionModel", *children, **options)


def build_derived_regression(expression, data_type="double"):
    field = build_element("DerivedField", expression, name="d", optype="continuous", dataType=data_type)
    return build_regression(build_element("LocalTransformations", field), build_table(0, d=1))


def build_scorecard(*characteristics, schema=SCHEMA, **options):
    return build_document(schema, "Scorecard", build_element("Characteristics", *characteristics), **options)


def build_norm(field, **attributes):
    points = [build_element("LinearNorm", orig=orig, norm=norm) for orig, norm in ((10, 0), (30, 1), (50, 0.5))]
    return build_element("NormContinuous", *points, field=field, **attributes)


def build_bins(field, *bins, **attributes):
    children = [build_element("DiscretizeBin", interval, binValue=value) for interval, value in bins]
    return build_element("Discretize", *children, field=field, **attributes)


def build_lookup(rows, **attributes):
    pairs = [build_element("FieldColumnPair", field=name, column=name) for name in rows[0] if name != "out"]
    return build_element("MapValues", *pairs, build_inline_table(rows), outputColumn="out", **attributes)


def assert_answers(documented, expected):
    np.testing.assert_allclose(documented.model(ROWS), expected, rtol=1e-12, atol=1e-12)


def test_file_without_dictionary_or_mining_schema_is_read(read_text):
    documented = read_text(f'<PMML><RegressionModel functionName="regression">{LINE}</RegressionModel></PMML>')
    assert_answers(documented, 1.5 + 0.2 * AGE)
    assert documented.is_link_stated
    assert not documented.rounding_errors.any()


def test_regression_table_has_powers_levels_and_products(read_text):
    table = build_table(
        1,
        build_element("NumericPredictor", name="debt", exponent=2, coefficient=0.5),
        build_element("CategoricalPredictor", name="home", value="own", coefficient=3),
        build_element("CategoricalPredictor", name="home", value="boat", coefficient=9),
        build_element(
            "PredictorTerm", '<FieldRef field="age"/><FieldRef field="pay" mapMissingTo="7"/>', coefficient=2
        ),
    )
    documented = read_text(build_regression(table))
    assert_answers(documented, 1 + 0.5 * DEBT**2 + 3 * IS_OWNER + 2 * AGE * np.nan_to_num(PAY, nan=7))
    assert documented.unreachable_terms == ("home=boat",)


with np.errstate(all="ignore"):
    EXPRESSIONS = {
        "missing result": (build_call("+", "pay", 1, defaultValue=-1), np.nan_to_num(PAY + 1, nan=-1)),
        "missing argument": (build_call("*", "pay", "debt", mapMissingTo=4), np.nan_to_num(PAY * DEBT, nan=4)),
        "aggregate skips missing": (build_call("max", "pay", "age", 5), np.fmax(np.fmax(PAY, AGE), 5)),
        "capped ratio": (build_call("min", build_call("/", "age", "debt"), 12), np.minimum(AGE / DEBT, 12)),
        "log of a difference": (build_call("ln", build_call("-", 100, "debt")), np.log(100 - DEBT)),
        "log10": (build_call("log10", build_call("*", 3, "debt")), np.log10(3 * DEBT)),
        "power of a shift": (build_call("pow", build_call("-", 7, build_call("*", 2, "debt")), 3), (7 - 2 * DEBT) ** 3),
        "abs": (build_call("abs", build_call("-", "age", 30)), np.abs(AGE - 30)),
        "guarded log": (
            build_call("if", build_call("greaterThan", "age", 0), build_call("ln", "age"), -1),
            np.where(AGE > 0, np.log(AGE), -1),
        ),
        "guarded ratio": (
            build_call(
                "if",
                build_call("or", build_call("isMissing", "pay"), build_call("equal", "pay", 0)),
                9,
                build_call("/", "debt", "pay"),
            ),
            np.where(PAY > 0, DEBT / PAY, 9),
        ),
        "scaled edge": (build_call("threshold", build_call("/", "age", 10.0), 0.3), AGE > 3),
        "ratio edge": (build_call("lessOrEqual", build_call("/", "age", "debt"), 0.3), AGE / DEBT <= 0.3),
        "membership": (build_call("isNotIn", "home", "<Constant>own</Constant>"), ~IS_OWNER),
        "extrapolation": (build_norm("age"), np.interp(AGE, [0, 30, 90], [-0.5, 1, -0.5])),
        "extreme values": (
            build_norm("pay", outliers="asExtremeValues", mapMissingTo=2),
            np.nan_to_num(np.interp(PAY, [10, 30, 50], [0, 1, 0.5]), nan=2),
        ),
        "indicator": (
            build_element("NormDiscrete", field="home", value="own", mapMissingTo=0.5),
            IS_OWNER + 0.5 * IS_HOME_MISSING,
        ),
        "bins": (
            build_bins(
                "pay",
                (build_interval("openClosed", high=2.5), 1),
                (build_interval("closedOpen", 10, 40), 2),
                defaultValue=3,
                mapMissingTo=4,
            ),
            np.select([PAY <= 2.5, PAY == 10, np.isnan(PAY)], [1, 2, 4], 3),
        ),
        "lookup": (
            build_lookup([{"home": "own", "age": 18, "out": 5}], defaultValue=1, mapMissingTo=2),
            np.select([IS_HOME_MISSING, IS_OWNER & (AGE == 18)], [2, 5], 1),
        ),
        "sum of many branches": (
            build_call(
                "sum",
                *(
                    build_lookup([{name: v, "out": v} for v in range(1, 11)], defaultValue=0)
                    for name in ("age", "debt")
                ),
                build_lookup([{"pay": v, "out": v} for v in range(1, 11)], defaultValue=0),
            ),
            sum(np.where(np.isin(values, range(1, 11)), values, 0) for values in (AGE, DEBT, PAY)),
        ),
    }


@pytest.mark.parametrize(("expression", "expected"), EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_derived_field_is_computed(read_text, expression, expected):
    assert_answers(read_text(build_derived_regression(expression)), expected)


def test_defined_function_is_called(read_text):
    parameter = build_element("ParameterField", name="age", dataType="double")
    function = build_element("DefineFunction", parameter, build_call("/", "age", 4), name="f", optype="continuous")
    dictionary = build_element("TransformationDictionary", function)
    text = build_derived_regression(build_call("f", "debt")).replace(
        "<RegressionModel", f"{dictionary}<RegressionModel"
    )
    assert_answers(read_text(text), DEBT / 4)


VALID_RANGE = build_interval("openClosed", 0, 40)


@pytest.mark.parametrize(
    ("values", "treatment", "expected"),
    [
        ("", {}, [0, 2.5, 10, 40, 100, 7]),
        ('<Value value="0" property="missing"/><Value value="NA" property="missing"/>', {}, [7, 2.5, 10, 40, 100, 7]),
        (VALID_RANGE, {"invalidValueTreatment": "asIs"}, [0, 2.5, 10, 40, 100, 7]),
        (VALID_RANGE, {"invalidValueTreatment": "asMissing"}, [7, 2.5, 10, 40, 7, 7]),
        (VALID_RANGE, {"invalidValueTreatment": "asValue", "invalidValueReplacement": 8}, [8, 2.5, 10, 40, 8, 7]),
        ("", {"outliers": "asExtremeValues", "lowValue": 3, "highValue": 40}, [3, 3, 10, 40, 40, 7]),
        ("", {"outliers": "asMissingValues", "lowValue": 3, "highValue": 40}, [7, 7, 10, 40, 7, 7]),
    ],
)
def test_input_treatment_is_applied(read_text, values, treatment, expected):
    treatments = {"pay": {"missingValueReplacement": 7, **treatment}}
    model = read_text(build_regression(build_table(0, pay=1), values={"pay": values}, treatments=treatments)).model
    np.testing.assert_allclose(model(ROWS.drop_duplicates("pay")), expected)


def test_target_is_limited_before_it_is_rescaled(read_text):
    target = build_element("Target", field="y", min=2, max=10, rescaleFactor=-3, rescaleConstant=1)
    documented = read_text(build_regression(build_element("Targets", target), LINE))
    assert_answers(documented, 1 - 3 * np.clip(1.5 + 0.2 * AGE, 2, 10))


def test_scorecard_takes_first_true_attribute_in_three_valued_logic(read_text):
    low_pay, is_young = build_predicate("pay", "lessOrEqual", 10), build_predicate("age", "lessThan", 30)
    members = build_element("Array", '"with parents" boat', n=2, type="string")
    text = build_scorecard(
        build_characteristic(
            "first",
            (build_element("CompoundPredicate", low_pay, is_young, booleanOperator="surrogate"), 1),
            (low_pay, 50),
            (build_predicate("pay", "notEqual", 40), build_call("*", 0.5, "pay")),
            (TRUE, 4),
        ),
        build_characteristic(
            "second",
            (build_element("SimpleSetPredicate", members, field="home", booleanOperator="isNotIn"), 100),
            (build_element("CompoundPredicate", low_pay, is_young, booleanOperator="xor"), 200),
            (build_predicate("age", "isMissing"), 300),
            (TRUE, 0),
        ),
        initialScore=600,
    )
    documented = read_text(text)
    first = np.select([(PAY <= 10) | (np.isnan(PAY) & (AGE < 30)), PAY == 100], [1, 50], 4)
    second = np.select([ROWS.home.isin(["own", "rent"]), ~np.isnan(PAY) & ((PAY <= 10) != (AGE < 30))], [100, 200])
    assert_answers(documented, 600 + first + second)
    assert documented.has_points
    assert documented.unreachable_terms == ("first: attribute 2", "home=boat", "missing(age)")


def test_scorecard_keeps_bins_of_zero_points_and_bins_beyond_range(read_text):
    attributes = [(build_predicate("age", "lessThan", 30), 0), (build_predicate("age", "lessThan", 95), 5), (TRUE, 9)]
    model = read_text(build_scorecard(build_characteristic("age", *attributes))).model
    assert dict(zip(model.term_names, model.coef_, strict=True)) == {
        "[age < 30]": 0,
        "[30 <= age < 95]": 5,
        "[age >= 95]": 9,
    }


def test_german_credit_scorecard_matches_optbinning(read_text):
    (rows, _), scorecard = load_german_credit(), fit_german_scorecard()
    characteristics = []
    for name, table in scorecard.table().groupby("Variable"):
        splits = scorecard.binning_process_.get_binned_variable(name).splits
        if rows[name].dtype == object:
            arrays = [
                build_element("Array", " ".join(f'"{v}"' for v in group).replace("<", "&lt;")) for group in splits
            ]
            predicates = [build_element("SimpleSetPredicate", a, field=name, booleanOperator="isIn") for a in arrays]
        else:
            predicates = [*(build_predicate(name, "lessThan", edge) for edge in splits), TRUE]
        characteristics.append(build_characteristic(name, *zip(predicates, table.Points, strict=False)))
    schema = Schema.from_examples(rows)
    model = read_text(build_scorecard(*characteristics, schema=schema), schema).model
    np.testing.assert_array_equal(model(rows), scorecard.score(rows))


SCORE = -2 + 0.05 * AGE
INVERSE_LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda score: 1 - np.exp(-np.exp(score)),
    "loglog": lambda score: np.exp(-np.exp(-score)),
}


@pytest.mark.parametrize("method", INVERSE_LINKS)
@pytest.mark.parametrize(("event", "other", "positive"), [("bad", "good", "bad"), ("0", "1", "1")])
def test_first_of_two_tables_gives_probability_of_its_class(read_text, method, event, other, positive):
    tables = build_table(-2, age=0.05, category=event), build_table(0, category=other)
    model = read_text(build_regression(*tables, classes=(other, event), normalizationMethod=method)).model
    assert model.classes_[1] == positive
    probabilities = model.predict_proba(ROWS)[:, list(model.classes_).index(event)]
    np.testing.assert_allclose(probabilities, INVERSE_LINKS[method](SCORE), rtol=1e-10)


def test_softmax_classes_are_in_dictionary_order(read_text):
    tables = build_table(-2, age=0.05, category="c"), build_table(1, category="a"), build_table(0, category="b")
    documented = read_text(build_regression(*tables, classes="abc", normalizationMethod="softmax"))
    assert_answers(documented, special.softmax(np.column_stack([AGE * 0 + 1, AGE * 0, SCORE]), axis=1))


def build_general_regression(cells, **options):
    """The parameters are the intercept, age, and debt² for owners. `cells` are (category, parameter, beta)."""
    parameter_cells = [("age", 1, "p1"), ("debt", 2, "p2"), ("home", "own", "p2")]
    return build_document(
        SCHEMA,
        "GeneralRegressionModel",
        build_element("ParameterList", *(build_element("Parameter", name=f"p{index}") for index in range(3))),
        '<FactorList><Predictor name="home"/></FactorList>',
        '<CovariateList><Predictor name="age"/><Predictor name="debt"/></CovariateList>',
        build_element(
            "PPMatrix",
            *(build_element("PPCell", predictorName=n, value=v, parameterName=p) for n, v, p in parameter_cells),
        ),
        build_element(
            "ParamMatrix",
            *(
                build_element(
                    "PCell", parameterName=name, beta=beta, **{"targetCategory": category} if category else {}
                )
                for category, name, beta in cells
            ),
        ),
        **{"treatments": {"home": {"missingValueReplacement": "rent"}}, **options},
    )


CELLS = [(None, "p0", -2), (None, "p1", 0.05), (None, "p2", 0.001)]
GENERAL_SCORE = SCORE + 0.001 * DEBT**2 * IS_OWNER


def test_generalized_linear_model_has_offset_and_trials(read_text):
    options = {"linkFunction": "logit", "offsetVariable": "debt", "trialsValue": 20}
    documented = read_text(build_general_regression(CELLS, modelType="generalizedLinear", **options))
    assert_answers(documented, 20 * special.expit(GENERAL_SCORE + DEBT))


def test_multinomial_reference_category_has_score_zero(read_text):
    cells = [("c", name, beta) for _, name, beta in CELLS] + [("a", "p0", 1)]
    documented = read_text(build_general_regression(cells, modelType="multinomialLogistic", classes="abc"))
    assert_answers(documented, special.softmax(np.column_stack([AGE * 0 + 1, AGE * 0, GENERAL_SCORE]), axis=1))


def test_ordinal_model_gives_cumulative_probabilities(read_text):
    cells = [("a", "p0", -2), ("b", "p0", -1), *CELLS[1:]]
    options = {"modelType": "ordinalMultinomial", "cumulativeLink": "probit", "classes": "abc", "optype": "ordinal"}
    cumulative = special.ndtr(GENERAL_SCORE[:, None] + [-np.inf, 0, 1, np.inf])
    assert_answers(read_text(build_general_regression(cells, **options)), np.diff(cumulative))


def build_output(expression, is_prediction_final=False):
    prediction = build_element("OutputField", name="raw", isFinalResult=str(is_prediction_final).lower())
    return build_element(
        "Output", prediction, build_element("OutputField", expression, name="final", feature="transformedValue")
    )


def test_final_output_is_answer_only_if_prediction_is_intermediate(read_text):
    expression = build_call("+", build_call("*", build_call("min", "raw", 5), 20), 600)
    assert_answers(
        read_text(build_regression(build_output(expression), LINE)), 600 + 20 * np.minimum(1.5 + 0.2 * AGE, 5)
    )
    documented = read_text(build_regression(build_output(expression, is_prediction_final=True), LINE))
    assert_answers(documented, 1.5 + 0.2 * AGE)
    assert "['final'] were not read" in documented.notes[0]


def build_chain(*models, method="modelChain"):
    segments = [
        build_element("Segment", TRUE, build_element("RegressionModel", m, functionName="regression")) for m in models
    ]
    return build_document(SCHEMA, "MiningModel", build_element("Segmentation", *segments, multipleModelMethod=method))


@pytest.mark.parametrize(
    ("last_model", "expected"),
    [
        (build_table(1, raw=2, debt=1), 1 + 2 * SCORE + DEBT),
        (build_table(0, final=3), 3 * np.exp(SCORE)),
        (build_output(build_call("max", "raw", 0)).replace("raw", "r").replace("final", "f") + LINE, 1.5 + 0.2 * AGE),
    ],
)
def test_segment_reads_outputs_of_earlier_segment(read_text, last_model, expected):
    first_model = build_output(build_call("exp", "raw")) + build_table(-2, age=0.05)
    assert_answers(read_text(build_chain(first_model, last_model)), expected)


def build_verification(rows):
    fields = [build_element("VerificationField", field=name, column=f"data:{name}") for name in rows[0]]
    return build_element("ModelVerification", build_element("VerificationFields", *fields), build_inline_table(rows))


def test_verification_rows_are_checked_even_outside_schema(read_text):
    table = build_table(1, build_element("CategoricalPredictor", name="home", value="boat", coefficient=9), age=2)
    rows = [{"age": 200, "home": "boat", "y": 410}, {"age": 1, "home": None, "y": 3.000001}]
    documented = read_text(build_regression(table, build_verification(rows)))
    assert documented.notes == ("The model reproduces the document's 2 verification rows.",)
    rows[1]["y"] = 3.00001
    with pytest.raises(
        InputError, match=r"1 of its 2 ModelVerification rows. In row 2, 'y' is '3.00001', but .* 3.0\."
    ):
        read_text(build_regression(table, build_verification(rows)))
    rows[1] |= {"age": None, "y": 1}
    with pytest.raises(InputError, match="gives no answer"):
        read_text(build_regression(table, build_verification(rows)))


def test_verification_rows_of_classifier_check_label_and_probability(read_text):
    output = build_element(
        "Output", '<OutputField name="label"/><OutputField name="p" feature="probability" value="a"/>'
    )
    tables = build_table(-2, age=0.05, category="b"), build_table(0, category="a")
    row = {"age": 0, "label": "a", "p": 1 / (1 + math.exp(-2))}

    def read_with_row(row):
        options = {"classes": "ab", "normalizationMethod": "logit"}
        return read_text(build_regression(output, *tables, build_verification([row]), **options))

    assert "1 verification row" in read_with_row(row).notes[0]
    for change in ({"label": "b"}, {"p": 1 - row["p"]}):
        with pytest.raises(InputError, match="disagrees"):
            read_with_row(row | change)


def test_schema_is_built_from_dictionary(read_text):
    values = dict.fromkeys(("age", "pay", "debt"), build_interval("closedClosed", 1, 60))
    values["home"] = '<Value value="own"/><Value value="rent"/><Value value="?" property="missing"/>'
    text = build_regression(
        build_table(0, pay=1, age=1), values=values, treatments={"pay": {"missingValueReplacement": 7}}
    )
    assert read_text(text, None).model.schema.inputs == (
        Input("age", "integer", 1, 60),
        Input("pay", low=1, high=60, missing=True),
        Input("debt", low=1, high=60),
        Input("home", "categorical", levels=("own", "rent")),
    )
    with pytest.raises(InputError, match=r"no range or levels for \['age', .* Give example rows"):
        read_text(build_regression(LINE), None)


def test_unnamed_columns_match_fields_by_index(read_text):
    text = build_document(Schema([Input("x1"), Input("x2")]), "RegressionModel", build_table(0, x1=1))
    assert read_text(text, Schema.from_examples(np.eye(2))).model.term_names == ("x0",)
    with pytest.raises(InputError, match="2 inputs, but the rows have 3 unnamed columns"):
        read_text(text, Schema.from_examples(np.eye(3)))


def test_listed_values_of_integer_column_are_levels(read_text):
    table = build_table(0, build_element("CategoricalPredictor", name="age", value="8", coefficient=2))
    text = build_regression(table, values={"age": '<Value value="4"/><Value value="8"/>'})
    documented = read_text(text, Schema.from_examples(pd.DataFrame({"age": [4, 8]})))
    assert documented.model(pd.DataFrame({"age": [4, 8]})).tolist() == [0, 2]
    assert "accepts only (4, 8) for 'age'" in documented.notes[0]
    with pytest.raises(InputError, match="no answer where 5 <= age <= 7"):
        read_text(text, Schema.from_examples(pd.DataFrame({"age": [4, 6, 8]})))


ENTITY = '<!DOCTYPE PMML [<!ENTITY rate "0.2">]>' + build_regression(build_table(1, age="RATE")).replace(
    "RATE", "&rate;"
)
YOUNG, OLD = build_predicate("age", "lessOrEqual", 29), build_predicate("age", "greaterOrEqual", 31)
REFUSALS = {
    "no answer where pay is missing": build_regression(build_table(0, pay=1)),
    "no answer where home is missing": build_general_regression(CELLS, modelType="regression", treatments={}),
    "age = 30, because no Attribute of 'c' matches": build_scorecard(build_characteristic("c", (YOUNG, 1), (OLD, 2))),
    "home is 'rent' or home is 'with parents', because the DataDictionary": build_regression(
        LINE, values={"home": '<Value value="own"/><Value value="Rent"/>'}
    ),
    'missingValueTreatment="returnInvalid"': build_regression(
        LINE, treatments={"home": {"missingValueTreatment": "returnInvalid"}}
    ),
    "where pay is missing, because 'd'": build_derived_regression(
        build_call("if", build_call("lessThan", "pay", 5), 1, 2)
    ),
    r"'ln\(age\)' has no finite value": build_derived_regression(build_call("ln", "age")),
    "element TreeModel in PMML is not supported": build_document(SCHEMA, "TreeModel"),
    "element Lag in DerivedField": build_derived_regression('<Lag field="age"/>'),
    "attribute x-mathContext='float' of RegressionModel": build_regression(LINE, **{"x-mathContext": "float"}),
    "attribute castInteger='round' of Target": build_regression(
        '<Targets><Target castInteger="round"/></Targets>', LINE
    ),
    "normalizationMethod='simplemax' in RegressionModel": build_regression(LINE, normalizationMethod="simplemax"),
    "modelType='CoxRegression'": build_general_regression(CELLS, modelType="CoxRegression"),
    "attribute offsetValue with modelType='regression'": build_general_regression(
        CELLS, modelType="regression", offsetValue=1
    ),
    "multipleModelMethod='sum'": build_chain(LINE, LINE, method="sum"),
    "coefficients for several categories": build_regression(
        *(build_table(1, category=name) for name in "ab"), classes="ab", normalizationMethod="logit"
    ),
    "Apply 'round' with 1 argument": build_derived_regression(build_call("round", "debt")),
    "DerivedField 'd', which is no sum of products": build_derived_regression(build_call("exp", "debt")),
    "cast to integer in DerivedField 'd'": build_derived_regression(build_call("*", "debt", 2), "integer"),
    "divides two integers": build_derived_regression(build_call("/", "age", 10)),
    "bins of Discretize 'age' overlap": build_derived_regression(
        build_bins("age", (build_interval("openClosed", high=5), 1), (build_interval("closedOpen", 5), 2))
    ),
    "OutputField 'final', which does more than limit": build_regression(build_output(build_call("ln", "raw")), LINE),
    "is circular": build_derived_regression(build_call("+", "d", 1)),
    "'income' is neither an active input nor derived": build_regression(build_table(0, income=1)),
    "coefficient='1,5', which is not a finite number": build_regression(build_table(0, age="1,5")),
    "more than one Targets": build_regression("<Targets/><Targets/>", LINE),
    'isScorable="false"': build_regression(LINE, isScorable="false"),
    "has 0 models": "<PMML/>",
    "root element is 'html'": "<html/>",
    "not well-formed XML": build_regression(LINE)[:-20],
    "declares a DTD or an entity": ENTITY,
    "nested at most 150 deep": "<PMML>" + "<Extension>" * 200,
}


@pytest.mark.parametrize(("message", "text"), REFUSALS.items(), ids=REFUSALS)
def test_document_is_refused_with_cause(read_text, message, text):
    with pytest.raises(InputError, match=message):
        read_text(text)


def test_oversized_file_is_refused(read_text, monkeypatch):
    monkeypatch.setattr(elements, "MAX_CHARACTERS", 100)
    with pytest.raises(InputError, match="limit of 100 characters"):
        read_text(build_regression(LINE))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1", "gzip"])
def test_encoding_and_leading_lines_do_not_change_result(read_text, encoding):
    schema = Schema([Input("âge du propriétaire", high=90)])
    text = f'\r\n<?xml version="1.0" encoding="{encoding}"?>\r\n<!-- modèle -->'
    text += build_document(
        schema, "RegressionModel", "<Extension><a/></Extension>", build_table(1, **{schema.names[0]: 2})
    )
    content = gzip.compress(text.encode()) if encoding == "gzip" else text.encode(encoding)
    assert read_text(content, schema).model.weights.tolist() == [[1, 2]]
