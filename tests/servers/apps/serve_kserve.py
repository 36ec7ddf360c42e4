"""A model on KServe's SDK, using the helpers that its scikit-learn runtime uses."""

import sys

import kserve
from credit import fit_credit_pipeline
from kserve.errors import InferenceError
from kserve.utils.utils import get_predict_input, get_predict_response
from model import build_array_model, build_pipeline


class FunctionModel(kserve.Model):
    def __init__(self, name, score_rows):
        super().__init__(name)
        self.score_rows, self.ready = score_rows, True

    def predict(self, payload, headers=None):
        try:
            return get_predict_response(payload, self.score_rows(get_predict_input(payload)), self.name)
        except Exception as error:
            raise InferenceError(str(error)) from error


class LoopbackRESTServer(kserve.model_server.RESTServer):
    """KServe has no option for the host."""

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.config.host = "127.0.0.1"


kserve.model_server.RESTServer = LoopbackRESTServer
models = [
    FunctionModel("predict", build_pipeline().predict),
    FunctionModel("predict_proba", build_pipeline().predict_proba),
    FunctionModel("arrays", build_array_model().predict_proba),
    FunctionModel("credit", fit_credit_pipeline("kserve").predict_proba),
]
kserve.ModelServer(http_port=int(sys.argv.pop()), enable_grpc=False).start(models)
