"""Model server protocols, one per module."""

from unlogit.targets.http.messages import Request
from unlogit.targets.http.protocols.azure import Azure
from unlogit.targets.http.protocols.generic_json import GenericJson
from unlogit.targets.http.protocols.interface import Protocol
from unlogit.targets.http.protocols.mlflow import MLflow
from unlogit.targets.http.protocols.sagemaker import SageMaker
from unlogit.targets.http.protocols.v1 import PredictV1
from unlogit.targets.http.protocols.v2 import OpenInference
from unlogit.utils.errors import InputError, shorten_repr

# The first protocol whose `matches_url` is true is used.
PROTOCOLS: dict[str, type[Protocol]] = {
    "sagemaker": SageMaker,
    "mlflow": MLflow,
    "v2": OpenInference,
    "v1": PredictV1,
    "azure": Azure,
    "json": GenericJson,
}
_PROTOCOL_BY_PRODUCT = {
    "databricks": "mlflow",
    "mlserver": "v2",
    "triton": "v2",
    "tensorflow": "v1",
    "vertex": "v1",
    "bentoml": "json",
    "fastapi": "json",
    "plumber": "json",
}


def choose_protocol(base_request: Request, name: str | None) -> type[Protocol]:
    if name is None:
        return next(protocol for protocol in PROTOCOLS.values() if protocol.matches_url(base_request))
    try:
        return PROTOCOLS[_PROTOCOL_BY_PRODUCT.get(name.lower(), name.lower())]
    except KeyError:
        raise InputError(f"protocol must be one of {', '.join(PROTOCOLS)}, got {shorten_repr(name)}.") from None
