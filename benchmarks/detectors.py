"""The detectors against pycocotools and torchvision, and their memory under the papers' recipes.

python benchmarks/detectors.py agreement --data instances_val2017.json
python benchmarks/detectors.py convergence --data VOC_DIR [--learning-rates 0.0001 0.0003]
python benchmarks/detectors.py paper --data instances_val2017.json --model retinanet --backbone grcnn109
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models import resnet18
from torchvision.models.detection import RetinaNet
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops import FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelP6P7
from torchvision.transforms.functional import to_tensor

import grcnn
from grcnn.datasets.box_layouts import read_box_source
from grcnn.detect.ground_truth import encode_labels, load_ground_truths
from grcnn.detect.metrics import AveragePrecision, to_coco_results
from grcnn.detect.results import Detection, Detections
from grcnn.engine.train_step import TrainStep
from grcnn.models.model_config import ModelConfig

TARGET = 0.85  # AP50


def compare_with_pycocotools(options):
    """On the true boxes, moved, doubled and relabelled at random."""
    ground_truths, rng = load_ground_truths(read_box_source(options.data)["all"], "scored"), np.random.default_rng(0)
    labels = sorted(ground_truths[0].source.categories)

    def perturb_box(box, label):
        moved = box + rng.normal(0, 0.07, 4) * np.tile(box[2:] - box[:2], 2)
        return Detection(tuple(moved.tolist()), label if rng.random() < 0.8 else "person", round(rng.random(), 2))

    results = [
        Detections(
            "",
            tuple(
                perturb_box(*pair)
                for pair in zip(ground_truth.boxes, ground_truth.labels, strict=True)
                for _ in range(2)
            ),
        )
        for ground_truth in ground_truths
    ]
    config = ModelConfig(task="detect", architecture=None, network={}, preprocessing=None, labels=[])
    reference = COCO(options.data)
    reference.dataset.setdefault("info", {})
    scorer = COCOeval(reference, reference.loadRes(to_coco_results(ground_truths, results, config)), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    metrics = list(AveragePrecision(ground_truths, results, labels).compute_metrics().values())[1:7]
    difference = abs(metrics - scorer.stats[:6]).max()
    crowds = sum(ground_truth.crowd.sum() for ground_truth in ground_truths)
    print(f"{len(ground_truths)} images, {crowds} crowds: the six metrics differ by at most {difference:.2g}")


def measure_time_to_target(options):
    """Seconds to AP50 0.85 on the val split, less the time spent scoring."""
    lists = options.data / "ImageSets" / "Main"
    for epochs in range(1, 100):
        with tempfile.TemporaryDirectory() as out:
            run = grcnn.train("retinanet", lists / "train.txt", out, epochs=epochs, settings={"validation": 0})
            ap50, seconds = grcnn.evaluate(run, options.data)["ap50"], run.history[-1]["seconds"]
            size = grcnn.load(run).config.preprocessing.size
        print(f"ours, {epochs} epochs: AP50 {ap50:.3f} after {seconds:.0f} s", flush=True)
        if ap50 >= TARGET:
            break
    splits = {name: load_ground_truths(samples, name) for name, samples in read_box_source(options.data).items()}
    for learning_rate in options.learning_rates:
        train_torchvision(splits, learning_rate, size, options.timeout_factor * seconds)


def train_torchvision(splits, learning_rate, size, timeout):
    """torchvision's RetinaNet on the same weights, in bf16, channels-last, and at the size that ours chose."""
    labels = sorted({label for ground_truth in splits["train"] for label in ground_truth.labels})
    torch.manual_seed(0)
    body = resnet18(norm_layer=FrozenBatchNorm2d)
    body.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    body.conv1.requires_grad_(False), body.layer1.requires_grad_(False)
    layers = {"layer2": "0", "layer3": "1", "layer4": "2"}
    backbone = BackboneWithFPN(body, layers, [128, 256, 512], 256, LastLevelP6P7(256, 256))
    network = RetinaNet(backbone, len(labels), min(size), max(size)).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(
        [parameter for parameter in network.parameters() if parameter.requires_grad], learning_rate, fused=True
    )
    images = {
        name: [to_tensor(ground_truth.source.decode()) for ground_truth in ground_truths]
        for name, ground_truths in splits.items()
    }
    targets = [
        {
            "boxes": torch.tensor(ground_truth.boxes).float(),
            "labels": torch.tensor(encode_labels([ground_truth], labels)[0]),
        }
        for ground_truth in splits["train"]
    ]
    seconds, steps, ap50 = 0, 0, 0
    while ap50 < TARGET and seconds < timeout:
        start = time.monotonic()
        for batch in torch.randperm(len(targets)).split(2):
            steps += 1
            optimizer.param_groups[0]["lr"] = learning_rate * min(1, steps / 30)
            with torch.autocast("cpu"):
                losses = network.train()(
                    [images["train"][index] for index in batch], [targets[index] for index in batch]
                )
            sum(losses.values()).backward()
            optimizer.step(), optimizer.zero_grad()
            if seconds + time.monotonic() - start > timeout:
                break
        seconds += time.monotonic() - start
        with torch.no_grad(), torch.autocast("cpu"):
            outputs = [network.eval()([image])[0] for image in images["val"]]
        rows = [
            zip(*(output[key].tolist() for key in ("boxes", "labels", "scores")), strict=True) for output in outputs
        ]
        results = [
            Detections("", tuple(Detection(box, labels[index], score) for box, index, score in row)) for row in rows
        ]
        ap50 = AveragePrecision(splits["val"], results, labels).compute_metrics()["ap50"]
        print(f"stock at {learning_rate:g}, {steps} steps: AP50 {ap50:.3f} after {seconds:.0f} s", flush=True)


def measure_paper_recipe(options):
    """A few updates, of as many batches as `--accumulate`; more of those take no more memory."""
    step, losses = TrainStep.run_step, []

    def run_counted_step(*arguments):
        losses.append(step(*arguments))
        if len(losses) == options.steps:
            raise KeyboardInterrupt
        return losses[-1]

    TrainStep.run_step, start = run_counted_step, time.monotonic()
    settings = {"accumulate_batches": options.accumulate} if options.accumulate else {}
    try:
        with tempfile.TemporaryDirectory() as out:
            grcnn.train(options.model, options.data, out, recipe="paper", backbone=options.backbone, settings=settings)
    except KeyboardInterrupt:
        gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        summary = "losses " + ", ".join(f"{loss:.2f}" for loss in losses)
        print(f"{options.model} on {options.backbone}: {summary}; {gigabytes:.1f} GB; {time.monotonic() - start:.0f} s")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("part", choices=["agreement", "convergence", "paper"])
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--learning-rates", type=float, nargs="+", default=[1e-4, 3e-4])
parser.add_argument("--timeout-factor", type=float, default=10, help="torchvision's time limit, as a multiple of ours")
parser.add_argument("--model", default="retinanet")
parser.add_argument("--backbone", default="grcnn109")
parser.add_argument("--steps", type=int, default=2)
parser.add_argument("--accumulate", type=int)
arguments = parser.parse_args()
{"agreement": compare_with_pycocotools, "convergence": measure_time_to_target, "paper": measure_paper_recipe}[
    arguments.part
](arguments)
