import numpy as np
import pytest

import unlogit
from support.fitted_trees import fit_case
from support.runtimes import RUNTIMES
from unlogit.cli.printing import print_outcome
from unlogit.report import render


@pytest.mark.parametrize(("kind", "max_ratio"), [("forest", 0.5), ("SVM", 0.2)])
def test_copy_is_close_on_real_rows_and_survives_storage_and_export(kind, max_ratio, tmp_path, capsys):
    case = fit_case(kind, "breast cancer")
    unlogit.recover(case.predict, case.examples, budget=800, out=tmp_path / "run")
    result = unlogit.load(tmp_path / "run")
    assert result.verdict == "mismatch" and result.bounds is None
    assert result.sentence().startswith(
        "Mismatch: unlogit could build only an approximate copy, which agrees with the target on "
        f"{result.agreement.describe_shares()}"
    )
    assert case.measure_mean_error(result.model) < max_ratio * case.measure_mean_error(case.fit_linear_copy())
    print_outcome(result)
    assert len(capsys.readouterr().out) < 8000
    assert render(result).count("<tr") < 40
    for to in ("python", "onnx"):
        unlogit.export(result, to, tmp_path / to)
        answers = RUNTIMES[to](tmp_path / to, result.model, case.held_out.to_dict("records"))
        np.testing.assert_allclose(answers, result.model(case.held_out), atol=1e-7)


@pytest.mark.parametrize(("query_count", "outcome"), [(600, "failed"), (6, "undecided")])
def test_gate_on_a_kernel_machine_fails_or_is_undecided(query_count, outcome):
    case = fit_case("SVM", "wine")
    audit = unlogit.audit(case.predict, case.examples, 700, fail_under=query_count, agreement=0.9, time_limit=0.5)
    assert audit.gate.outcome == outcome


@pytest.mark.parametrize("data_name", ["breast cancer", "German credit"])
def test_kernel_machine_costs_the_search_for_terms_only_its_screen(data_name):
    case = fit_case("SVM", data_name)
    result = unlogit.recover(case.predict, case.examples, budget=600)
    assert 0 < result.queries_by_phase["discover"] <= 24


def test_gate_is_undecided_if_the_copy_that_was_attacked_is_below_the_line():
    case = fit_case("forest", "diabetes")
    audit = unlogit.audit(case.predict, case.examples, 300, fail_under=5000, agreement=0.995, time_limit=0.5)
    assert audit.result.verdict == "mismatch" and audit.gate.outcome == "undecided"
