"""How often the tuned path and plain fp32 give the same class.

python benchmarks/agreement.py MODEL --data FOLDER_WITH_A_TEST_SPLIT
"""

import argparse

import numpy as np
import torch

import grcnn
from grcnn.classify.dataset import ClassificationDataset
from grcnn.datasets.sources import read_source

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("--data", required=True)
parser.add_argument("--device")
options = parser.parse_args()

predictor = grcnn.load(options.model, device=options.device)
store = ClassificationDataset(read_source(options.data)["test"], predictor.config)
inputs = torch.from_numpy(store.get_inputs(np.arange(len(store)))).to(predictor.runner.device)
paths = {
    "plain": predictor.network,
    "tuned": grcnn.accelerate(predictor.network, inputs[:64]),
}
with torch.no_grad():
    classes = {
        path: torch.cat([run(batch).argmax(1) for batch in inputs.split(64)]).cpu().numpy()
        for path, run in paths.items()
    }
for path, predicted in classes.items():
    right, agreeing = np.mean(predicted == store.targets), np.mean(predicted == classes["plain"])
    print(f"{path}: {right:.2%} right, {agreeing:.2%} as plain")
