"""Summaries that statsmodels writes, against its own linear predictors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

from support.calculators import read_german_credit
from support.documents import assert_scores_within_rounding, read_document_text
from unlogit.importers.documents import is_document
from unlogit.inputs.schema import infer_schema
from unlogit.utils.errors import InputError

GERMAN = read_german_credit()
ROWS = pd.DataFrame(
    {
        "age": GERMAN.age_in_years,
        "amount": GERMAN.credit_amount / 1000,
        "loan months": GERMAN.duration_in_month,
        "rate": GERMAN.installment_rate_in_percentage_of_disposable_income,
        "home": GERMAN.housing,
        "savings": GERMAN.savings_account_and_bonds,
        "abroad": GERMAN.foreign_worker == "yes",
    }
)
DATA = ROWS.assign(y=(GERMAN.creditability == "bad").astype(int), n=GERMAN.present_residence_since**2)
SCHEMA = infer_schema(ROWS)
WIDE_FORMULA = (
    "y ~ C(home, Treatment('own')) * np.log(amount) + savings + C(rate) + abroad + age + I((age / 10) ** 2)"
    " + I(age > 30) + Q('loan months') + age:amount + pd.cut(amount, [0, 1.5, 4.25, 99])"
)
FAMILIES = sm.families
FITS = {
    "Logit": ("logit", lambda: smf.logit(WIDE_FORMULA, DATA).fit(disp=0)),
    "Probit": ("probit", lambda: smf.probit("y ~ home:savings - 1 + np.power(amount, 2)", DATA).fit(disp=0)),
    "OLS": ("identity", lambda: smf.ols("n ~ home + np.sqrt(age) - 1", DATA).fit()),
    "arrays": ("identity", lambda: sm.OLS(DATA.n, sm.add_constant(ROWS[["age", "loan months"]])).fit()),
    "Poisson": ("log", lambda: smf.poisson("n ~ home + amount", DATA).fit(disp=0)),
    "NegativeBinomial": ("log", lambda: smf.negativebinomial("n ~ home + amount", DATA).fit(disp=0)),
    "GLM": ("cloglog", lambda: smf.glm("y ~ age", DATA, family=FAMILIES.Binomial(FAMILIES.links.CLogLog())).fit()),
    "Gamma": ("log", lambda: smf.glm("n ~ age", DATA, family=FAMILIES.Gamma(FAMILIES.links.Log())).fit()),
    "Gamma, default link": ("inverse", lambda: smf.glm("n ~ age", DATA, family=FAMILIES.Gamma()).fit()),
}


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
@pytest.mark.parametrize("name", FITS)
def test_each_form_of_a_summary_gives_the_linear_predictor(tmp_path, name):
    link, fit_model = FITS[name]
    fit = fit_model()
    scores = fit.model.exog @ fit.params.to_numpy()[: fit.model.exog.shape[1]]
    summary, summary2 = fit.summary(), fit.summary2()
    for text, suffix in ((str(summary), ".txt"), (summary.as_csv(), ".csv"), (str(summary2), "")):
        documented = read_document_text(tmp_path, text, SCHEMA, suffix)
        assert is_document(tmp_path / f"model{suffix}")
        assert (documented.model.link, documented.is_link_stated) == (link, True)
        assert documented.rounding_errors.max() <= 5e-5
        assert_scores_within_rounding(documented, ROWS, scores)
    if name != "NegativeBinomial":  # without the summary's heading, alpha is not known to be a dispersion
        for text in (summary2.tables[1].to_csv(), summary.tables[1].as_csv(), fit.params.to_csv(header=["coef"])):
            documented = read_document_text(tmp_path, text, SCHEMA)
            assert not documented.is_link_stated
            assert_scores_within_rounding(documented, ROWS, scores)


def test_multinomial_summary_gives_every_class(tmp_path):
    fit = smf.mnlogit("rate ~ home + amount", DATA).fit(disp=0)
    for text in (str(fit.summary()), fit.summary().as_csv(), str(fit.summary2())):
        documented = read_document_text(tmp_path, text, SCHEMA, ".txt")
        assert (documented.model.link, documented.is_link_stated) == ("softmax", True)
        np.testing.assert_allclose(documented.model.predict_proba(ROWS), fit.predict(), atol=5e-4)


@pytest.mark.parametrize(
    ("heading", "link", "is_link_stated"), [("OR", "logit", True), ("IRR", "log", True), ("HR", "log", False)]
)
def test_ratios_are_converted_with_their_rounding_errors(tmp_path, heading, link, is_link_stated):
    fit = smf.logit("y ~ home + age + amount", DATA).fit(disp=0)
    text = np.exp(fit.params).rename(heading).to_csv(float_format="%.2f")
    documented = read_document_text(tmp_path, text, SCHEMA)
    assert (documented.model.link, documented.is_link_stated) == (link, is_link_stated)
    np.testing.assert_array_less(np.abs(documented.model.weights[0] - fit.params), documented.rounding_errors[0])
    np.testing.assert_allclose(documented.rounding_errors[0], 0.005 / np.exp(fit.params), rtol=0.03)


def test_published_odds_ratios_have_references_and_intervals(tmp_path):
    text = "Variable,Level,OR (95% CI)\nhome,own,1.00 (ref)\n,rent,2.00 (1.51-2.73)**\n,for free,0.50*\n"
    documented = read_document_text(tmp_path, text, SCHEMA)
    np.testing.assert_allclose(documented.model.weights, [[0, 0, np.log(2), -np.log(2)]])
    assert "no intercept" in documented.notes[-1]


def test_coefficient_printed_as_zero_keeps_its_rounding_error(tmp_path):
    documented = read_document_text(tmp_path, "term,coef\nage,-0.0000\namount,3.865e-05\n", SCHEMA)
    np.testing.assert_allclose(documented.rounding_errors, [[0, 5e-5, 5e-9]])


def test_transformed_response_leaves_the_link_unstated(tmp_path):
    documented = read_document_text(tmp_path, str(smf.ols("np.log(n) ~ age", DATA).fit().summary()), SCHEMA, ".txt")
    assert (documented.model.link, documented.is_link_stated) == ("identity", False)
    assert "np.log(n)" in documented.notes[0]


@pytest.mark.parametrize(
    ("fit_model", "message"),
    [
        (lambda: smf.ols("n ~ C(home, Sum)", DATA).fit(), "Sum contrasts"),
        (lambda: smf.ols("n ~ bs(age, df=4)", DATA).fit(), r"bs\(\) depends"),
        (lambda: smf.ols("n ~ center(age)", DATA).fit(), r"center\(\) depends"),
        (
            lambda: smf.glm("n ~ age", DATA, family=FAMILIES.Tweedie(FAMILIES.links.Power(0.3))).fit(),
            "link 'power'",
        ),
        (lambda: OrderedModel(DATA.rate, DATA[["age"]]).fit(disp=0), "OrderedModel, which is not supported"),
    ],
)
def test_unsupported_summary_is_refused_by_name(tmp_path, fit_model, message):
    with pytest.raises(InputError, match=message):
        read_document_text(tmp_path, str(fit_model().summary()), SCHEMA, ".txt")


@pytest.mark.parametrize("line_count", [1, 2])
def test_truncated_summary_is_refused(tmp_path, line_count):
    lines = str(smf.logit("y ~ home + age", DATA).fit(disp=0).summary()).splitlines()
    with pytest.raises(InputError, match="fewer than its model has"):
        read_document_text(tmp_path, "\n".join(lines[: -1 - line_count]), SCHEMA, ".txt")
