"""The fee of a tariff in bins, which is fitted once the scans have found the bins.

The edges of bins do not depend on the link, but the search for terms keeps a fee fixed.
"""

from dataclasses import replace

import numpy as np

from unlogit.methods.term_discovery.sampler import DiscoverySampler
from unlogit.methods.term_discovery.search_terms import SearchTerm
from unlogit.models.terms import Terms
from unlogit.observation.hypothesis import Hypothesis
from unlogit.observation.output_forms import FEE_FORM
from unlogit.solvers.design import Design
from unlogit.solvers.fitting import build_problem
from unlogit.solvers.hypothesis_set import HypothesisSet


def fit_fee(sampler: DiscoverySampler, steps: list[SearchTerm]) -> Hypothesis | None:
    """Return the log link with a fee under which `steps` fit every answer, or None."""
    dataset = sampler.oracle.get_dataset()
    dataset = dataset.take_rows(~sampler.find_unresolved_rows(dataset.rows))
    design = Design.from_terms(Terms(sampler.schema, steps)).drop_collinear_columns(dataset.rows)
    problem = build_problem(design, dataset, sampler.options)
    hypotheses = HypothesisSet(design, replace(sampler.options, forms=(FEE_FORM,))).list_hypotheses(problem)
    if not hypotheses or not hypotheses[0].affine.offset:
        return None
    # The weights absorb most of the fee's uncertainty, so one step covers the rest until the next fit.
    return replace(hypotheses[0], affine_error=float(np.median(problem.quantiser.get_steps(dataset.answers.values))))
