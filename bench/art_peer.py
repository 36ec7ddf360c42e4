"""Run ART's CopycatCNN in ART's own environment. Read weights as JSON; print the extracted weights and seconds."""

import json
import sys
import time

import numpy as np
import torch
from art.attacks.extraction import CopycatCNN
from art.estimators.classification import BlackBoxClassifier, PyTorchClassifier

# Full batches with Adam at a high learning rate, the best of ten settings on digits.
EPOCH_COUNT, LEARNING_RATE = 1000, 0.3


def extract_model(weights, query_count, seed):
    """Train one linear layer on soft labels. `weights` has shape (classes, 1 + inputs)."""
    class_count, input_count = len(weights), weights.shape[1] - 1

    def predict(rows):
        return torch.softmax(torch.tensor(rows @ weights[:, 1:].T + weights[:, 0]), 1).numpy()

    torch.manual_seed(seed)
    rows, layer = (
        np.random.default_rng(seed).uniform(-1, 1, (query_count, input_count)),
        torch.nn.Linear(input_count, class_count),
    )

    def compute_cross_entropy(scores, answers):
        return -(answers * torch.log_softmax(scores, 1)).sum(1).mean()

    start = time.perf_counter()
    optimiser = torch.optim.Adam(layer.parameters(), LEARNING_RATE, betas=(0.97, 0.999))
    surrogate = PyTorchClassifier(
        layer, compute_cross_entropy, (input_count,), class_count, optimiser, device_type="cpu"
    )
    victim = BlackBoxClassifier(predict, (input_count,), class_count)
    attack = CopycatCNN(victim, query_count, query_count, EPOCH_COUNT, query_count, use_probability=True)
    attack.extract(rows.astype(np.float32), thieved_classifier=surrogate)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "weights": torch.column_stack([layer.bias, layer.weight]).tolist()}


if __name__ == "__main__":
    job = json.load(sys.stdin)
    print(json.dumps([extract_model(np.array(job["weights"]), job["queries"], seed) for seed in job["seeds"]]))
