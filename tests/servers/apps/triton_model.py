"""A model for Triton's Python back end. It takes its four numbers from the required inputs, in their order."""

import json

import numpy as np
import triton_python_backend_utils as utils


class TritonPythonModel:
    def initialize(self, arguments):
        self.config = json.loads(arguments["model_config"])

    def execute(self, requests):
        return [self.score_request(request) for request in requests]

    def score_request(self, request):
        names = [item["name"] for item in self.config["input"] if not item["optional"]]
        arrays = [utils.get_input_tensor_by_name(request, name).as_numpy().astype(float) for name in names]
        row_count = len(arrays[0]) if self.config["max_batch_size"] else 1
        rows = np.hstack([array.reshape(row_count, -1) for array in arrays])
        probabilities = 1 / (1 + np.exp(-(rows @ [0.04, -0.025, 0.7, -0.45] + 0.2)))
        dtype = utils.triton_string_to_numpy(self.config["output"][0]["data_type"])
        shape = (-1, 1) if self.config["max_batch_size"] else (1,)
        return utils.InferenceResponse([utils.Tensor("probability", probabilities.reshape(shape).astype(dtype))])
