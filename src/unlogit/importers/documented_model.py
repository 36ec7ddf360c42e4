"""A model as a document states it, with the precision at which it was printed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from unlogit.models.model import Model
from unlogit.utils.arrays import Floats


@dataclass(frozen=True, eq=False)
class DocumentedModel:
    """A model with the document's terms, which can be collinear, such as every level of a categorical input."""

    model: Model
    # The maximum rounding error of each weight, in the shape of `model.weights`.
    rounding_errors: Floats
    # If False, `model` has the link that the kind of document suggests, or else logit or softmax.
    is_link_stated: bool
    # The maximum rounding error of each printed bin edge, by (input index, edge).
    edge_errors: Mapping[tuple[int, float], float] = field(default_factory=dict)
    # The documented bins and levels that no row of the schema can reach and that `model` therefore lacks, as written.
    unreachable_terms: tuple[str, ...] = ()
    # Whether the weights are points to add up, as a column headed "points" says.
    has_points: bool = False
    # What the user should know about how the document was read.
    notes: tuple[str, ...] = ()
