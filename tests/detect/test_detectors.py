import json
import random
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support.detection_data import SMALL, make_annotated_images, write_coco, write_voc
from support.factories import have_same_weights, read_saved_weights
from support.hub_cache import cache_resnet_weights

import grcnn
from grcnn.detect import flip_probe
from grcnn.detect.augment import BoxSample, apply_ssd_augmentation, flip_sample, jitter_scale
from grcnn.detect.planning import DetectPlanner
from grcnn.detect.plots import GROUND_TRUTH_COLOR, get_class_color
from grcnn.detect.results import Detection, Detections
from grcnn.engine.plan import RunRequest
from grcnn.engine.signals import Interrupted
from grcnn.engine.trainer import Trainer
from grcnn.models.configs.detection import DetectorConfig
from grcnn.models.model_config import ModelConfig
from grcnn.transforms.preprocessing import Preprocessing

DETECTORS = ("retinanet", "freeanchor", "refinedet")
IMAGES = make_annotated_images(12)
NO_VALIDATION = SMALL | {"validation": 0}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_voc(tmp_path_factory.mktemp("voc"), IMAGES)


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    settings = NO_VALIDATION | {"mirror": True, "mirror_vertically": True}
    return {
        name: grcnn.train(name, data, tmp_path_factory.mktemp(name), epochs=40, batch_size=4, settings=settings)
        for name in DETECTORS
    }


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.slow
def test_detector_finds_objects_in_new_images(runs, name, tmp_path):
    assert grcnn.evaluate(runs[name], write_coco(tmp_path, make_annotated_images(12, seed=1)))["ap50"] > 0.9


@pytest.mark.slow
def test_boxes_are_in_original_pixels_regardless_of_batch(runs, tmp_path):
    detector, (image, objects), exif = grcnn.load(runs["retinanet"]), IMAGES[0], Image.Exif()
    exif[0x0112] = 6
    image.resize((288, 192)).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "large.png", exif=exif)
    (alone,) = detector(tmp_path / "large.png", top=2)
    detections = sorted((box.label, box.xyxy) for box in alone.boxes)
    assert [label for label, _ in detections] == [label for label, _ in sorted(objects)]
    np.testing.assert_allclose(
        [box for _, box in detections], 3 * np.array([box for _, box in sorted(objects)]), atol=12
    )
    odd = [Image.new("RGB", (2000, 32)), Image.new("L", (1, 1))]
    assert detector([tmp_path / "large.png", *odd], top=2)[0] == alone
    assert detector(IMAGES[5][0])[0].boxes == ()


@pytest.mark.slow
def test_predict_and_eval_commands_report_boxes(runs, data, tmp_path, command):
    run, image_path = runs["retinanet"].folder, data / "JPEGImages" / "0.png"
    process = command("predict", run, image_path, tmp_path / "gone.png", "--json", "--plot", tmp_path / "plots")
    first, second = map(json.loads, process.stdout.splitlines())
    assert (process.returncode, set(first["boxes"][0]), set(second)) == (
        1,
        {"xyxy", "label", "confidence"},
        {"input", "error"},
    )
    assert Image.open(tmp_path / "plots" / "0_png.png").width >= 800
    assert "disc [" in command("predict", run, image_path).stdout
    assert command("predict", run, image_path, "--pattern", "a").returncode == 2

    coco = write_coco(tmp_path / "coco", IMAGES, {"disc": 0, "square": 90})
    output = command("eval", run, "--data", coco, "--results", tmp_path / "found.json").stdout
    assert [line.split()[0] for line in output.splitlines()][:10] == (
        ["samples", "ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ap_by_class", "disc", "square"]
    )
    assert {entry["category_id"] for entry in json.loads((tmp_path / "found.json").read_text())} == {0, 90}
    assert command("eval", run, "--data", coco, "--results", coco / "annotations" / "instances.json").returncode == 2
    assert grcnn.inspect(run, image_path).statistics.keys() == {"layers.0", "layers.1"}


@pytest.mark.slow
def test_box_data_selects_a_detector_that_resumes_exactly(data, tmp_path, monkeypatch, capsys):
    quartered = SMALL | {"validation": 0.25}
    uninterrupted = grcnn.train(data=data, out=tmp_path / "whole", epochs=2, settings=quartered)
    assert "choosing retinanet" in capsys.readouterr().err
    assert grcnn.evaluate(uninterrupted, data)["samples"] == 3  # what was held out

    def stop(trainer, progress, current):
        if progress > 0.3:
            stop.trainer.save()
            raise Interrupted("", 2)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Trainer, "_select_worker_count", lambda trainer: setattr(stop, "trainer", trainer) or 0)
        patch.setattr("grcnn.detect.task.DetectTask.before_step", stop)
        grcnn.train(data=data, out=tmp_path / "broken", epochs=2, settings=quartered)
    assert have_same_weights(grcnn.train(resume=tmp_path / "broken").folder, uninterrupted.folder)


@pytest.mark.parametrize(("name", "model"), [("retinanet", "freeanchor"), ("refinedet", None)])
@pytest.mark.slow
def test_fine_tuning_keeps_known_classes(runs, name, model, tmp_path):
    more = write_coco(tmp_path / "data", make_annotated_images(6, kinds=("left", "square")))
    squares = write_coco(tmp_path / "squares", make_annotated_images(12, seed=99, kinds=("square",)))
    run = grcnn.train(
        model, data=more, out=tmp_path / "run", init_from=runs[name], epochs=1, settings={"lr": 1e-9, "validation": 0}
    )
    assert grcnn.evaluate(run, squares)["ap"] > 0.95 * grcnn.evaluate(runs[name], squares)["ap"]


@pytest.mark.slow
def test_backbone_loads_imagenet_or_classifier_weights(data, trained, tmp_path):
    with cache_resnet_weights("resnet18") as resnet:
        run = grcnn.train("retinanet", data, tmp_path / "a", epochs=1, settings={"size": 64})
    assert read_saved_weights(run.folder)["backbone.layers.0.start.branch.conv1.weight"].equal(
        resnet.layer1[0].conv1.weight
    )
    run = grcnn.train("freeanchor", data, tmp_path / "b", epochs=1, backbone=str(trained.folder), settings={"size": 32})
    key = "layers.0.start.conv.weight"
    assert read_saved_weights(run.folder)[f"backbone.{key}"].equal(read_saved_weights(trained.folder)[key])
    assert len(grcnn.predict(run, IMAGES[0][0])) == 1


@pytest.mark.parametrize(
    ("name", "backbone"), [*zip(DETECTORS, ("grcnn109_dcn2", "skgrcnn109", "grcnn109"), strict=True)]
)
@pytest.mark.slow
def test_paper_recipe_trains(data, tmp_path, name, backbone):
    narrow = {"widths": (32,) * 4, "steps": (1,) * 4, "head_channels": 8, "size": 64, "accumulate_batches": 2}
    narrow |= {"scales": (64, 96)} if name == "freeanchor" else {}
    run = grcnn.train(name, data, tmp_path, epochs=1, backbone=backbone, recipe="paper", settings=narrow)
    assert np.isfinite(run.history[0]["loss"])
    assert json.loads((tmp_path / "run.json").read_text())["recipe"]["weight_decay"] == 5e-4


@pytest.mark.parametrize(("name", "side", "anchors"), [("retinanet", 256, 9 * 1364), ("refinedet", 512, 16_320)])
def test_anchors_match_the_papers(name, side, anchors):
    network = grcnn.create_model(name, backbone="grcnn55", backbone_settings={"widths": (32,) * 4}, head_channels=4)
    outputs = network(torch.randn(2, 3, side, side))
    assert outputs.shape[1] == anchors
    assert outputs[0, 0, :4].tolist() == [-19, -7, 27, 15]  # of area 32 x 32, twice as wide as high, on the first cell
    outputs[..., 4:].square().sum().backward()
    assert [key for key, parameter in network.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize(
    "change",
    [lambda sample: jitter_scale(sample, (150, 100), (96, 128), 0.5, (0,) * 3), lambda sample: flip_sample(sample, 0)],
)
def test_augmented_boxes_follow_their_objects(change):
    image = Image.new("RGB", (96, 64))
    image.paste("white", (20, 10, 60, 40))
    random.seed(0)
    augmented = [change(BoxSample(image, np.array([[20.0, 10, 60, 40]]), np.array([0]))) for _ in range(20)]
    for sample in (sample for sample in augmented if len(sample.boxes)):
        np.testing.assert_allclose(sample.image.point(lambda value: value // 128).getbbox(), sample.boxes[0], atol=1)
    assert sum(len(sample.boxes) for sample in augmented) > 10
    assert apply_ssd_augmentation(BoxSample(image, np.zeros((0, 4)), np.zeros(0, int)), (0,) * 3).boxes.shape == (0, 4)


def create_task(samples, **recipe):
    """On images in memory, with a network that is never run."""
    data = [
        (image, {"boxes": [box for _, box in objects], "labels": [k for k, _ in objects]}) for image, objects in samples
    ]
    labels = sorted({kind for _, objects in samples for kind, _ in objects})
    preprocessing = Preprocessing(size=(64, 96), fit="scaled", mean=(0.0,) * 3, std=(1.0,) * 3)
    config = ModelConfig(task="detect", architecture=None, network={}, preprocessing=preprocessing, labels=labels)
    return DetectPlanner.resume_task(
        data, config, {"validation": 0} | recipe, SimpleNamespace(config=DetectorConfig())
    )[0]


def detect_by_shape(images, min_confidence):
    """A perfect detector for `make_annotated_images`."""

    def boxes(image):
        for start in (0, 48):
            half = image.crop((start, 0, start + 48, 64)).point(lambda value: 255 * (value > 99))
            if box := half.getbbox():
                ink = np.asarray(half.crop(box)).min(2).sum(0, dtype=int)
                kind = ("left" if ink[1] < ink[-2] else "right") if ink.any() else "disc"
                yield Detection((start + box[0], box[1], start + box[2], box[3]), kind, 1.0)

    return [Detections("", tuple(boxes(image))) for image in images]


@pytest.mark.parametrize(("few_classes", "invariant"), [(3, []), (2, ["disc"])])
def test_flip_probe_excludes_confusable_classes(few_classes, invariant, monkeypatch):
    task = create_task(
        make_annotated_images(12, kinds=("left", "right")) + make_annotated_images(12, kinds=("disc",)),
        zoom=0,
        lighting=0,
    )
    monkeypatch.setattr(flip_probe, "_FEW_CLASSES", few_classes)
    monkeypatch.setattr(task, "_create_predictor", lambda _: detect_by_shape)
    for _ in range(51):
        task.before_step(0.05, lambda: None)
    assert (task.state["mirrors"], task.state["mirrored_classes"][0]) == ([None, True], invariant)

    task.state.update(mirrors=[None, False], mirrored_classes=[invariant, []])
    indices, network_inputs = np.arange(24), []
    batch = task.samples.load_batch(indices)
    torch.manual_seed(0)
    task.compute_loss(lambda inputs: network_inputs.append(inputs) or torch.ones(24, 1, 11), batch, 0, indices)
    flipped = {index for index in range(24) if not network_inputs[0][index].equal(batch[0][index])}
    assert flipped & set(range(12)) <= {5, 11}  # which are empty
    assert len(flipped & set(range(12, 24))) > 2 if invariant else not flipped


def test_flip_probe_tolerates_rare_and_confused_classes():
    kinds, blank, box = [f"{number:02}" for number in range(12)], Image.new("RGB", (96, 64)), (8, 8, 40, 40)
    samples = [(blank.copy(), [(kind, box)]) for kind in [*kinds * 8, "rare"]]
    samples = create_task(samples).samples

    def detect(augmented):
        """Class 01 is always taken for 00, but less surely, so that 00 keeps a perfect AP."""
        detections = [(tuple(sample.boxes[0]), samples.classes[sample.labels[0]]) for sample in augmented]
        return [Detections("", (Detection(xyxy, *(("00", 0.5) if k == "01" else (k, 0.9))),)) for xyxy, k in detections]

    assert flip_probe.probe_flips(detect, samples, [0]) == {0: {*kinds[2:]}}


def test_crowd_boxes_are_passed_to_the_loss(tmp_path, monkeypatch):
    listing = write_coco(tmp_path, IMAGES[:2]) / "annotations" / "instances.json"
    content = json.loads(listing.read_text())
    content["annotations"][0]["iscrowd"] = 1
    listing.write_text(json.dumps(content))
    recipe, network = {"validation": 0, "zoom": 0, "mirror": True}, SimpleNamespace(config=DetectorConfig())
    task = DetectPlanner.resume_task(tmp_path, create_task(IMAGES[:2]).config, recipe, network)[0]
    monkeypatch.setattr("grcnn.detect.task.retinanet_loss", lambda _, targets, *__, **___: targets)
    indices, (left, top, right, bottom) = np.zeros(16, int), IMAGES[0][1][0][1]
    targets = task.compute_loss(lambda inputs: inputs, task.samples.load_batch(indices), 0, indices)
    assert {len(objects.labels) for objects in targets} == {1}
    assert {tuple(objects.crowds[0].tolist()) for objects in targets} <= {
        (left, top, right, bottom),
        (96 - right, top, 96 - left, bottom),
    }


def test_streamed_and_cached_images_are_equal():
    large = [(image.resize((960, 640)), [(k, [10 * end for end in box]) for k, box in on]) for image, on in IMAGES[:2]]
    cached, streamed = (create_task(large, memory_mb=size).samples.load_samples([0])[0].image for size in (100, 0))
    assert (streamed.size, streamed.tobytes()) == ((120, 80), cached.tobytes())


@pytest.mark.slow
def test_fine_tuning_on_denser_images_raises_max_boxes(runs, tmp_path):
    dense = [("disc", (x, y, x + 7, y + 7)) for x in range(0, 88, 8) for y in range(0, 56, 8)]
    data = write_coco(tmp_path / "data", [(IMAGES[0][0], dense)] * 2)
    run = grcnn.train(data=data, out=tmp_path / "run", init_from=runs["retinanet"], epochs=1)
    assert run.network.config.max_boxes == 2 * 77


@pytest.mark.slow
def test_iou_option_overrides_the_nms_threshold(runs, data, command):
    detector, image = grcnn.load(runs["retinanet"]), IMAGES[0][0]
    counts = [len(detector(image, iou=iou, min_confidence=0)[0].boxes) for iou in (0.0, 0.5, 0.95)]
    assert counts[0] <= counts[1] < counts[2]
    assert detector(image, iou=0.5) == detector(image, batch_size=1) == detector(image)
    assert grcnn.evaluate(detector, data, iou=0.99)["ap"] < grcnn.evaluate(detector, data)["ap"]
    process = command("predict", runs["retinanet"].folder, data / "JPEGImages" / "0.png", "--iou", 50)
    assert (process.returncode, "--iou" in process.stderr) == (2, True)


class PyramidBackbone(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = torch.nn.ModuleList(torch.nn.Conv2d(n, 16, 3, 2, 1) for n in (3, 16, 16))

    def forward(self, x):
        return {str(index): (x := stage(x).relu()) for index, stage in enumerate(self.stages)}


@pytest.mark.slow
def test_custom_backbone_trains_and_loads(data, tmp_path):
    settings = {"head_channels": 16, "size": 64, "validation": 0}
    run = grcnn.train("retinanet", data, tmp_path / "a", epochs=30, backbone=PyramidBackbone(), settings=settings)
    assert grcnn.evaluate(grcnn.load(run, network=PyramidBackbone()), data)["ap50"] > 0.8
    options = {"data": data, "init_from": run, "epochs": 1, "settings": {"lr": 1e-9, "validation": 0}}
    assert grcnn.train(out=tmp_path / "b", backbone=PyramidBackbone(), **options).metrics["train_ap50"] > 0.7
    with pytest.raises(grcnn.GrcnnError, match="custom backbone"):
        grcnn.load(run)


def test_backbone_without_feature_maps_raises_usage_error(data, tmp_path):
    with pytest.raises(grcnn.UsageError, match="NCHW feature maps"):
        grcnn.train("retinanet", data, tmp_path, backbone=torch.nn.Flatten())


def plan_on_small_objects(**settings):
    """Large images of 80 classes of small objects, as in COCO, on a nominal 120 GFLOP/s."""
    boxes = [(12 * index, 40, 12 * index + 10, 50) for index in range(40)] + [(0, 0, 400, 400)]
    data = [
        (Image.new("L", (640, 480), shade), {"boxes": boxes, "labels": [str((40 * shade + i) % 80) for i in range(41)]})
        for shade in range(4)
    ]
    request = RunRequest(
        architecture="retinanet",
        model=DetectorConfig(),
        is_model_named=True,
        data=data,
        recipe="default",
        settings=settings | {"pretrained": False, "validation": 0},
        source=None,
        device=torch.device("cpu"),
        flops_per_second=120e9,
        start_time=time.monotonic(),
    )
    return DetectPlanner.plan_run(request)


@pytest.mark.slow
def test_default_size_and_stride_fit_the_budget():
    short, medium, unlimited = (plan_on_small_objects(**budget) for budget in ({"minutes": 1}, {}, {"epochs": 1}))
    for plan, seconds in ((short, 60), (medium, 600)):
        assert 300 < seconds / (plan.epoch_seconds / 4) < 3000  # training images within the budget
    sizes = [plan.task.config.preprocessing.size[0] for plan in (short, medium, unlimited)]
    assert sizes[0] < sizes[1] < sizes[2] == 800
    assert unlimited.network.config.first_stride == 8  # stride 4 would give 50 million scores per image
    assert plan_on_small_objects(minutes=1, size=640).task.config.preprocessing.size[0] == 640


@pytest.mark.parametrize("background", ["black", "white", "gray"])
def test_draw_returns_an_image_with_contrasting_boxes(background, tmp_path):
    image = Image.new("RGB", (640, 480), background)
    result = Detections("", (Detection((100, 100, 300, 200), "Käfer $x^$", 0.9), Detection((630, 0, 640, 5), "b", 0.4)))
    drawn = result.draw(image)
    assert drawn.size == image.size
    assert image.getcolors() == [(640 * 480, image.getpixel((0, 0)))]
    luminance = np.asarray(drawn.convert("L"), int)
    for region in (luminance[150, 97:105], luminance[86:99, 100:180], luminance[:14, 600:]):  # an edge, two captions
        assert np.ptp(region) > 100
    assert result.draw(image, tmp_path / "a.png").tobytes() == Image.open(tmp_path / "a.png").tobytes()


def test_no_class_has_the_ground_truth_color():
    colors = np.array([get_class_color(str(index)) for index in range(500)])
    assert abs(colors - GROUND_TRUTH_COLOR).sum(1).min() > 200
    assert len(np.unique(colors, axis=0)) > 200
