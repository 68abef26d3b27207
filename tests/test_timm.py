import copy
import pickle
import re

import pytest
import timm
import torch
from support.hub_cache import cache_resnet_weights
from timm.data import resolve_model_data_config
from timm.models import group_parameters

import grcnn.timm
from grcnn.models.registry import ARCHITECTURES

NARROW = {"widths": (32,) * 4, "steps": (1, 2, 1, 1)}
FAMILIES = {
    "grcnn_tiny": {"widths": (8, 16, 16)},
    "grcnn56": {"widths": (16,) * 3, "steps": (1, 2, 1), "tied": True},
    "grcnn55_dcn2": NARROW,
    "skgrcnn55": NARROW,
    "rcnn24": NARROW,
    "gated_resnet18": {},
}


@pytest.fixture(params=FAMILIES)
def create(request):
    return lambda **options: timm.create_model(request.param, **FAMILIES[request.param], **options).eval()


def test_every_grcnn_is_registered():
    ours = {name for name in ARCHITECTURES if "rcnn" in name or name.startswith("gated_")}
    assert ours | {"gated_resnet34", "gated_resnext50_32x4d"} <= set(timm.list_models())
    config = resolve_model_data_config(timm.create_model("grcnn55", **NARROW))
    assert (config["input_size"], config["mean"], config["crop_pct"]) == ((3, 224, 224), (0.485, 0.456, 0.406), 0.875)


def test_standard_timm_options_are_accepted():
    network = timm.create_model("grcnn55", dtype=torch.float64, output_stride=32, drop_path_rate=0.0, **NARROW)
    assert next(network.parameters()).dtype == torch.float64
    hooked = timm.create_model("grcnn55", features_only=True, feature_cls="hook", **NARROW)
    assert hooked.feature_info.reduction() == [2, 4, 8, 16, 32]


def test_timm_gives_a_gated_resnet_its_weights_and_data_config():
    with cache_resnet_weights("resnet18") as resnet:
        file = {"file": str(grcnn.models.hub.download_weights("timm/resnet18.a1_in1k"))}
        network = timm.create_model("gated_resnet18", pretrained=True, pretrained_cfg_overlay=file).eval()
    images = torch.randn(1, 3, 32, 32)
    assert network(images).equal(resnet(images))
    assert resolve_model_data_config(network) == resolve_model_data_config(resnet)


def test_head_follows_timm_contract(create):
    network, images = create(in_chans=2, num_classes=5), torch.randn(2, 2, 32, 32)
    features = network.forward_features(images)
    assert features.shape[1] == network.num_features
    assert network.forward_head(features).equal(network(images))
    pooled = network.forward_head(features, pre_logits=True)
    assert network.get_classifier()(pooled).equal(network(images))
    assert network.get_submodule(network.pretrained_cfg["classifier"]) is network.get_classifier()

    network.reset_classifier(3)
    assert network(images).shape == (2, 3) == (2, network.num_classes)
    network.reset_classifier(0)
    assert network(images).equal(pooled)
    network.reset_classifier(0, "")
    assert network(images).shape == features.shape
    assert create(num_classes=0, global_pool="max")(images[:, [0, 1, 1]]).shape == (2, network.head_hidden_size)


def test_feature_maps_match_feature_info(create):
    network, images = create(), torch.randn(1, 3, 64, 96)
    last, maps = network.forward_intermediates(images)
    assert last.equal(network.forward_features(images))
    hooked = []
    for feature in network.feature_info:
        network.get_submodule(feature["module"]).register_forward_hook(lambda _, __, output: hooked.append(output))
    network(images)
    assert all(map(torch.equal, hooked, maps, strict=True))

    for indices in (None, (1, 0), (-1,)):
        backbone = create(features_only=True, **({"out_indices": indices} if indices else {}))
        info, outputs = backbone.feature_info, backbone(images)
        expected = [(1, c, 64 // r, 96 // r) for c, r in zip(info.channels(), info.reduction(), strict=True)]
        assert [output.shape for output in outputs] == expected == [maps[i].shape for i in indices or range(len(maps))]
        sum(output.sum() for output in outputs).backward()
        unused = [key for key, parameter in backbone.named_parameters() if parameter.grad is None]
        assert unused == []


def test_checkpointing_saves_memory_with_equal_gradients(create):
    network, images = create().train(), torch.randn(2, 3, 32, 32)

    def kept_and_gradients():
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            loss = network(images).square().sum()
        return sum(sizes), torch.autograd.grad(loss, list(network.parameters()))

    kept, gradients = kept_and_gradients()
    network.set_grad_checkpointing()
    fewer, same = kept_and_gradients()
    assert fewer < 0.85 * kept
    torch.testing.assert_close(same, gradients)


@pytest.mark.parametrize("coarse", [True, False])
def test_parameter_groups_are_ordered_by_depth(create, coarse):
    network = create()
    depth = group_parameters(network, network.group_matcher(coarse), reverse=True)
    stages = [depth[key] for key in depth if re.match(r"layers\.\d\.start", key)]
    assert stages == sorted(stages)
    assert len(set(stages)) == len(network.layers)
    assert all(depth[key] < stages[0] for key in depth if key.startswith("stem"))
    assert all(depth[key] > stages[-1] for key in depth if key.startswith("head"))
    assert all(depth[key] < stages[-1] for key in depth if key.startswith("transitions"))
    assert all((depth[key] == stages[0]) == coarse for key in depth if key.startswith("layers.0.transforms"))


def test_network_survives_copying_and_graph_capture(create):
    network, images = create(), torch.randn(2, 3, 32, 32)
    torch.compiler.reset()
    forms = [
        copy.deepcopy(network),
        pickle.loads(pickle.dumps(network)),
        torch.export.export(network, (images,)).module(),
        torch.compile(network, fullgraph=True, backend="eager"),
    ]
    for form in forms:
        torch.testing.assert_close(form(images), network(images))
