import json

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support.detection_data import make_annotated_images, write_coco
from torchvision.ops import batched_nms, box_iou

from grcnn.datasets.box_layouts import read_box_source
from grcnn.detect.ground_truth import load_ground_truths
from grcnn.detect.metrics import AveragePrecision, to_coco_results
from grcnn.detect.nms import apply_nms
from grcnn.detect.results import Detection, Detections
from grcnn.models.configs.detection import DetectorConfig
from grcnn.models.model_config import ModelConfig

COCO_METRICS = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")


def make_config(labels):
    return ModelConfig(
        task="detect", architecture=None, network={}, preprocessing=None, labels=labels, label_ids=["1"] * len(labels)
    )


def read_ground_truths(directory):
    return load_ground_truths(read_box_source(directory)["all"], "scored")


def make_perfect_results(ground_truths):
    return [
        Detections(
            "",
            tuple(
                Detection(tuple(box), label, 1.0)
                for box, label in zip(ground_truth.boxes.tolist(), ground_truth.labels, strict=True)
            ),
        )
        for ground_truth in ground_truths
    ]


@pytest.mark.parametrize("seed", range(3))
def test_ap_matches_pycocotools(tmp_path, seed):
    rng, labels, ids = np.random.default_rng(seed), ["a", "b", "c"], [3, 17, 90]
    images, annotations = (
        [{"id": int(number), "file_name": f"{number}.png"} for number in rng.permutation(99)[:12] + 1],
        [],
    )
    for image in images:
        Image.new("L", (400, 400)).save(tmp_path / image["file_name"])
        for _ in range(rng.integers(0, 9)):
            box = [*rng.uniform(0, 200, 2), *np.exp(rng.uniform(2.5, 5.2, 2))]
            entry = {"bbox": box, "area": 0.7 * box[2] * box[3], "iscrowd": int(rng.random() < 0.15)}
            annotations.append(
                entry | {"id": len(annotations) + 1, "image_id": image["id"], "category_id": ids[rng.integers(3)]}
            )
    categories = [{"id": number, "name": label} for number, label in zip(ids, labels, strict=True)]
    (tmp_path / "a.json").write_text(
        json.dumps({"info": {}, "images": images, "categories": categories, "annotations": annotations})
    )

    ground_truths = read_ground_truths(tmp_path)
    results = [
        Detections(
            "",
            tuple(
                Detection(
                    tuple((box + rng.normal(0, 2, 4)).tolist()),
                    label if rng.random() < 0.8 else "a",
                    round(rng.random(), 1),
                )
                for box, label in zip(ground_truth.boxes, ground_truth.labels, strict=True)
                for _ in range(rng.choice([0, 1, 2, 70]))
            ),
        )
        for ground_truth in ground_truths
    ]
    reference = COCO(tmp_path / "a.json")
    scorer = COCOeval(
        reference, reference.loadRes(to_coco_results(ground_truths, results, make_config(labels))), "bbox"
    )
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    metrics = AveragePrecision(ground_truths, results, labels).compute_metrics()
    assert [metrics[name] for name in COCO_METRICS] == pytest.approx(scorer.stats[:6], abs=1e-9)
    assert np.mean(list(metrics["ap_by_class"].values())) == pytest.approx(scorer.stats[0])


def test_coco_results_keep_data_set_ids(tmp_path):
    ids = {"disc": 0, "left": 3, "square": 90}
    ground_truths = read_ground_truths(write_coco(tmp_path, make_annotated_images(6, kinds=list(ids)), ids))
    metrics = AveragePrecision(ground_truths, make_perfect_results(ground_truths), list(ids)).compute_metrics()
    assert (metrics["ap"], metrics["ap_large"]) == (pytest.approx(1), None)
    written = to_coco_results(ground_truths, make_perfect_results(ground_truths), make_config(list(ids)))
    annotations = json.loads((tmp_path / "annotations" / "instances.json").read_text())["annotations"]
    assert [entry | {"id": number} for number, entry in enumerate(written)] == [
        entry | {"score": 1} for entry in annotations
    ]
    assert AveragePrecision(ground_truths, [Detections("", ())] * 6, list(ids)).compute_metrics()["ap"] == 0


def test_dense_image_can_score_full_ap(tmp_path):
    dense = [("disc", (x, y, x + 5, y + 5)) for x in range(0, 90, 6) for y in range(0, 60, 6)]
    ground_truths = read_ground_truths(write_coco(tmp_path, [(make_annotated_images(1)[0][0], dense)]))
    assert AveragePrecision(ground_truths, make_perfect_results(ground_truths), ["disc"]).compute_metrics()[
        "ap"
    ] == pytest.approx(1)


@pytest.mark.parametrize("count", [0, 1, 4000])
def test_nms_matches_torchvision(count):
    rng = np.random.default_rng(count)
    corners, config = rng.uniform(0, 99, (count, 2)), DetectorConfig(max_boxes=400, least_score=0.3)
    output = np.hstack([corners, corners + rng.uniform(5, 40, (count, 2)), rng.random((count, 3))])
    boxes, scores = torch.from_numpy(output).split([4, 3], 1)
    anchors, labels = (scores > 0.3).nonzero().T
    scores, best = scores[anchors, labels].topk(min(len(labels), 4000))
    keep = best[batched_nms(boxes[anchors[best]], scores, labels[best], 0.5)[:400]]
    result = apply_nms(output, config)
    assert (result.boxes.tolist(), result.labels.tolist()) == (boxes[anchors[keep]].tolist(), labels[keep].tolist())


def test_box_voting_averages_overlapping_boxes():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 60, (600, 2))
    output = np.hstack([corners, corners + rng.uniform(5, 90, (600, 2)), rng.random((600, 2))])
    plain, voted = (apply_nms(output, DetectorConfig(least_score=0, nms_overlap=0.8, box_voting=v)) for v in (0, 1))
    near = box_iou(torch.from_numpy(plain.boxes), torch.from_numpy(output[:, :4])).numpy() >= 0.65
    weights = near * output[:, 4 + plain.labels].T
    np.testing.assert_allclose(voted.boxes, weights @ output[:, :4] / weights.sum(1, keepdims=True))


def test_multi_page_file_logs_ignored_pages(tmp_path, capsys):
    (tmp_path / "classes.txt").write_text("disc")
    (tmp_path / "scan.txt").write_text("0 0.5 0.5 0.5 0.5")
    Image.new("L", (8, 8)).save(tmp_path / "scan.tif", save_all=True, append_images=[Image.new("L", (4, 4))])
    assert read_ground_truths(tmp_path)[0].boxes.tolist() == [[2, 2, 6, 6]]
    assert "other pages are ignored" in capsys.readouterr().err


def score_voc(directory, objects, detections):
    """`objects` are (xyxy, difficult), and `detections` are xyxy boxes by descending confidence."""
    Image.new("L", (200, 200)).save(directory / "a.png")
    elements = "".join(
        f"<object><name>a</name><difficult>{difficult}</difficult><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for (x0, y0, x1, y1), difficult in objects
    )
    (directory / "a.xml").write_text(f"<annotation>{elements}</annotation>")
    result = Detections("", tuple(Detection(box, "a", 1 - rank / 100) for rank, box in enumerate(detections)))
    return AveragePrecision(read_ground_truths(directory), [result], ["a"]).compute_metrics()


EASY, DIFFICULT = (150, 150, 190, 190), (0, 0, 100, 100)


@pytest.mark.parametrize(
    ("detections", "ap50", "ap75"),
    [
        ([(x, 10, x + 10, 20) for x in (10, 30, 50, 70)], 0.2, 0.2),  # inside it, at a low IoU: false positives
        ([DIFFICULT] * 3, 1, 1),  # any number of matches is ignored
        ([(0, 0, 100, 60)], 1, 0.5),  # an IoU of 0.6
        ([], 1, 1),  # missing it is no error
    ],
)
def test_difficult_object_absorbs_only_detections_above_the_iou_threshold(tmp_path, detections, ap50, ap75):
    metrics = score_voc(tmp_path, [(EASY, 0), (DIFFICULT, 1)], [*detections, EASY])
    assert (metrics["ap50"], metrics["ap75"]) == pytest.approx((ap50, ap75))


def test_detection_of_a_difficult_object_does_not_match_its_neighbor(tmp_path):
    assert score_voc(tmp_path, [((0, 0, 100, 80), 0), (DIFFICULT, 1)], [DIFFICULT])["ap50"] == 0
