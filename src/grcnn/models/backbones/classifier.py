"""The module structure shared by all GRCNN classifiers. It implements timm's model interface without importing timm."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace
from torch import Tensor, nn

from grcnn.errors import UsageError
from grcnn.layers import RecurrentLayer
from grcnn.models.configs.backbones import RecurrentConfig, ResNetConfig

type Indices = int | Sequence[int] | None  # the last N feature maps, explicit indices, or all


class Feature(NamedTuple):
    """A feature map: the output of `module`, at `1 / reduction` of the input resolution."""

    module: str
    num_chs: int
    reduction: int


class Head(nn.Module):
    """Activation, global pooling and the linear layer."""

    def __init__(self, activation: nn.Module, channels: int, classes: int) -> None:
        super().__init__()
        self.activation = activation
        self.linear: Any = nn.Linear(channels, classes)
        self.pool, self.drop = "avg", nn.Dropout(0.0)

    def extra_repr(self) -> str:
        return f"pool={self.pool!r}"

    def forward(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        """[N, C, H, W] -> [N, classes]. Without pooling, each location is classified."""
        x = self.activation(features)
        if self.pool:
            x = x.mean((2, 3)) if self.pool == "avg" else x.amax((2, 3))
        x = self.drop(x)
        if pre_logits:
            return x
        return self.linear(x) if self.pool else self.linear(x.movedim(1, -1)).movedim(-1, 1)


class Classifier(nn.Module):
    """A stem, recurrent layers separated by transitions, and a head."""

    def __init__(
        self,
        config: RecurrentConfig | ResNetConfig,
        stem: nn.Sequential,
        layers: Iterable[nn.Module],
        transitions: Iterable[nn.Module],
        head: Head,
        features: Iterable[Feature],
    ) -> None:
        super().__init__()
        self.config = config
        self.stem = stem
        self.layers = nn.ModuleList(layers)
        self.transitions = nn.ModuleList(transitions)
        self.head = head
        self.feature_info: list[dict[str, Any]] = [feature._asdict() for feature in features]
        self.num_classes = config.num_classes
        self.num_features = self.head_hidden_size = head.linear.in_features
        self.is_pretrained = self.grad_checkpointing = False
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = config.bn_momentum

    def forward(self, images: Tensor) -> Tensor:
        """[N, in_channels, H, W] -> logits, [N, num_classes]."""
        return self.head(self.forward_features(images))

    def forward_features(self, images: Tensor) -> Tensor:
        """[N, in_channels, H, W] -> the last layer's state."""
        x = self.stem(images)
        for index in range(len(self.layers)):
            x = self._run_stage(index, x)
        return x

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return self.head(features, pre_logits)

    def forward_intermediates(
        self,
        images: Tensor,
        indices: Indices = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        """Return the last computed map and the maps at `indices`. `norm` applies the head's activation to the last."""
        if output_fmt != "NCHW":
            raise UsageError(f"`output_fmt` must be 'NCHW', got {output_fmt!r}")
        selected, maps, x = self._resolve_indices(indices), {}, images
        count = max(selected) + 1 if stop_early or intermediates_only else None
        for index, x in enumerate(islice(self._iter_feature_maps(images), count)):
            if norm and index == len(self.feature_info) - 1:
                x = self.head.activation(x)
            if index in selected:
                maps[index] = x
        intermediates = [maps[index] for index in selected]
        return intermediates if intermediates_only else (x, intermediates)

    def prune_intermediate_layers(
        self, indices: Indices = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        """Remove the modules that the feature maps at `indices` do not depend on."""
        selected = self._resolve_indices(indices)
        layer_count = sum(feature["module"].startswith("layers.") for feature in self.feature_info[: max(selected) + 1])
        is_truncated = layer_count < len(self.layers)
        self.layers, self.transitions = self.layers[:layer_count], self.transitions[: max(0, layer_count - 1)]
        if prune_norm or is_truncated:
            self.head.activation = nn.Identity()
        if prune_head or is_truncated:
            self.reset_classifier(0, "")
        return selected

    @property
    def global_pool(self) -> str:
        return self.head.pool

    def get_classifier(self) -> nn.Module:
        return self.head.linear

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        """With `num_classes=0` the network returns pooled features; with `global_pool=""` too, its last map."""
        if global_pool is not None:
            self.set_pooling(global_pool)
        reference = next(self.parameters())
        linear = nn.Linear(self.num_features, num_classes).to(reference) if num_classes else nn.Identity()
        self.head.linear = linear.train(self.training)
        self.num_classes, self.config = num_classes, replace(self.config, num_classes=num_classes or 1)

    def set_pooling(self, global_pool: str) -> None:
        if global_pool not in ("avg", "max", ""):
            raise UsageError(f"`global_pool` must be 'avg', 'max' or '', got {global_pool!r}")
        self.head.pool = global_pool

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        self.grad_checkpointing = enable
        for layer in self.modules():
            if isinstance(layer, RecurrentLayer):
                layer.checkpointing = enable

    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        """Return patterns that group the parameters by depth, for layer-wise learning rate decay."""
        layers = [(r"^layers\.(\d+)", None), (r"^transitions\.(\d+)", (99999,))]
        steps = [(r"^layers\.(\d+)\.(?:transforms|gate\.feedback)\.(\d+)", None), (layers[0][0], (-1,))]
        return {"stem": r"^stem", "blocks": layers if coarse else [*steps, layers[1]]}

    def _run_stage(self, index: int, x: Tensor) -> Tensor:
        return self.layers[index](self.transitions[index - 1](x) if index else x)

    def _iter_feature_maps(self, x: Tensor) -> Iterator[Tensor]:
        for name, module in self.stem.named_children():
            x = module(x)
            if self.feature_info[0]["module"] == f"stem.{name}":
                yield x
        for index in range(len(self.layers)):
            x = self._run_stage(index, x)
            yield x

    def _resolve_indices(self, indices: Indices) -> list[int]:
        count = len(self.feature_info)
        requested = range(count) if indices is None else range(-indices, 0) if isinstance(indices, int) else indices
        if not requested or any(not -count <= index < count for index in requested):
            raise UsageError(f"`indices` must select among the network's {count} feature maps, got {indices}")
        return [index % count for index in requested]


def describe_layer_features(channels: Iterable[int], first_reduction: int) -> list[Feature]:
    """Describe layers that each halve the resolution."""
    return [Feature(f"layers.{index}", count, first_reduction << index) for index, count in enumerate(channels)]
