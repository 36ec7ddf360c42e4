"""Model servers as targets."""

from unlogit.targets.columns import SchemaDraft
from unlogit.targets.http.endpoint import Endpoint
from unlogit.targets.http.protocols import PROTOCOLS

__all__ = ["PROTOCOLS", "Endpoint", "SchemaDraft"]
