"""The recovery methods, in the order in which they are tried. To add one, list it here."""

from unlogit.methods.dense import DenseMethod, ManyClassesMethod, NoiseMethod
from unlogit.methods.explanations.method import ExplanationMethod
from unlogit.methods.high_dimensional.method import HighDimensionalMethod
from unlogit.methods.interface import RecoveryMethod
from unlogit.methods.learned_copy.method import LearnedCopyMethod
from unlogit.methods.monotone.method import GradedScoreMethod, MonotoneMethod
from unlogit.methods.offsets import OffsetMethod
from unlogit.methods.output_forms import OutputFormDiscoveryMethod, OutputFormMethod
from unlogit.methods.surrogate.smooth_copy import SmoothCopyMethod
from unlogit.methods.term_discovery.method import PointsCardMethod, TermDiscoveryMethod
from unlogit.methods.text.method import TextMethod
from unlogit.methods.trees.method import NearlyAdditiveTreeMethod, TreeMethod
from unlogit.methods.unit_norm import UnitNormMethod

METHODS: tuple[RecoveryMethod, ...] = (
    TextMethod(),
    ExplanationMethod(),
    HighDimensionalMethod(),
    DenseMethod(),
    NoiseMethod(),
    GradedScoreMethod(),
    PointsCardMethod(),
    OutputFormMethod(),
    OffsetMethod(),
    UnitNormMethod(),
    OutputFormDiscoveryMethod(),
    TreeMethod(),
    TermDiscoveryMethod(),
    ManyClassesMethod(),
    MonotoneMethod(),
    NearlyAdditiveTreeMethod(),
    SmoothCopyMethod(),
    LearnedCopyMethod(),
)
