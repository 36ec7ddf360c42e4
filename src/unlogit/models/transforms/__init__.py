"""Output transforms: fixed steps after the inverse link. To add one, list its class here."""

from unlogit.models.transforms.affine import Affine
from unlogit.models.transforms.clip import Clip
from unlogit.models.transforms.interface import OutputTransform
from unlogit.models.transforms.interpolation import Interpolation
from unlogit.models.transforms.steps import Steps

TRANSFORM_TYPES: tuple[type[OutputTransform], ...] = (Clip, Interpolation, Steps, Affine)

__all__ = ["TRANSFORM_TYPES", "Affine", "Clip", "OutputTransform"]
