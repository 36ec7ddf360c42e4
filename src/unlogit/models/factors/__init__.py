"""Factors: the functions of the inputs whose products are a model's terms. To add one, list its class here."""

from unlogit.models.factors.any_of import AnyOf
from unlogit.models.factors.bin import Bin
from unlogit.models.factors.composite import Composite
from unlogit.models.factors.curve import Curve
from unlogit.models.factors.exponential import Exponential
from unlogit.models.factors.gaussian import Gaussian
from unlogit.models.factors.interface import Factor, Term, UnaryFactor, UnaryTerm
from unlogit.models.factors.level import Level
from unlogit.models.factors.missing import Missing
from unlogit.models.factors.piecewise import Piecewise
from unlogit.models.factors.ridge import Ridge
from unlogit.models.factors.sinusoid import Sinusoid
from unlogit.models.factors.unit_component import UnitComponent
from unlogit.models.factors.yeo_johnson import YeoJohnson

FACTOR_TYPES: tuple[type[Factor], ...] = (
    Curve,
    Bin,
    Level,
    Missing,
    AnyOf,
    Gaussian,
    Composite,
    Ridge,
    UnitComponent,
    Exponential,
    Sinusoid,
    YeoJohnson,
    Piecewise,
)

__all__ = [
    "FACTOR_TYPES",
    "AnyOf",
    "Bin",
    "Composite",
    "Curve",
    "Exponential",
    "Factor",
    "Gaussian",
    "Level",
    "Missing",
    "Piecewise",
    "Sinusoid",
    "Term",
    "UnaryFactor",
    "UnaryTerm",
    "UnitComponent",
    "YeoJohnson",
]
