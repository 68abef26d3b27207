"""Classification recipes: the default, which adapts to the workload, and the papers'."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from grcnn.engine.recipe import Fraction, NonNegative, Positive, Recipe, select_default_epochs
from grcnn.models.configs.presets import FROZEN_PREFIXES
from grcnn.models.imagenet import IMAGENET_INPUTS
from grcnn.transforms.preprocessing import Fit, Preprocessing

_FINE_TUNING_SAMPLE_COUNT = 14_000  # total over all epochs, by default
# On a few hundred images, later epochs add nothing to the linear probe.
_SAMPLES_PER_CACHED_EPOCH, _MAX_CACHED_EPOCHS = 500, 3
_FULL_FINE_TUNING_EPOCHS = 10  # a budget in minutes that allows this many trains all stages
# Settings that have no effect on cached features, or that need the whole network in each step.
UNCACHED_SETTINGS = ("mirror", "zoom", "rotate", "squeeze", "shear", "random_crop", "scribbles", "frozen", "ema")


class ClassifyRecipe(Recipe, frozen=True, kw_only=True):
    loss: Literal["cross_entropy", "mse", "map"] = "cross_entropy"
    rubbish: Positive = 1.0  # j in the MAP loss: the reject class's penalty
    label_smoothing: Fraction = 0.2
    smooth_others_only: bool = False
    class_weights: Literal["balanced"] | tuple[Positive, ...] | None = None  # a tuple is in the order of the labels
    mixup: NonNegative = 0.0
    reject_label: str | None = None  # the data's class that is trained as the reject class
    scribbles: Fraction = 0.0  # the fraction of each batch that is overwritten and labelled as the reject class

    mirror: bool | None = None  # None: for the classes that a probe shows to be flip-invariant
    alternate_flips: bool = True
    shift: Fraction = 0.0  # fractions of the image side
    zoom: Fraction = 0.0
    cutout: Fraction = 0.0
    rotate: Annotated[float, Meta(ge=0, le=180)] = 0.0  # degrees
    squeeze: Fraction = 0.0  # aspect ratio jitter
    shear: Fraction = 0.0  # horizontal offset per pixel of height
    unwarped: Fraction = 0.0  # the fraction of images that skip the affine transform
    padding: Literal["reflect", "black"] = "reflect"
    random_crop: bool = False

    pretrained: bool | None = None  # None: if the architecture has ImageNet weights and no others are given
    linear_probe: bool = False  # initialize the classification layer by logistic regression
    cache_features: bool = False  # train only the last stage and the head, on cached outputs of the other stages

    validation: Fraction | None = None  # the held-out fraction; None: 0.1 if the data has no other split
    watch_test: bool = False  # log each epoch's test accuracy; it never selects the model
    use_extra: bool = False  # train on SVHN's extra split too
    memory_mb: NonNegative = 2000  # larger data sets are streamed


@dataclass(frozen=True, kw_only=True)
class ClassifyWorkload:
    """The inputs to `build_default_recipe`."""

    sample_count: int
    preprocessing: Preprocessing | None
    epoch_seconds: float  # an estimate
    max_batch_size: int
    has_source: bool  # the run starts from another model
    has_new_classes: bool  # that the source model lacks
    pretrained: bool  # a gated ResNet with trained weights


def should_cache_features(recipe: ClassifyRecipe, full_epoch_seconds: float) -> bool:
    """Cache unless a setting needs the whole network, or a budget in minutes suffices to train all of it."""
    has_long_budget = 60 * (recipe.minutes or 0) >= _FULL_FINE_TUNING_EPOCHS * full_epoch_seconds
    return not (has_long_budget or any(getattr(recipe, name) for name in UNCACHED_SETTINGS))


def build_default_recipe(
    workload: ClassifyWorkload, requested: ClassifyRecipe, settings: Mapping[str, Any]
) -> ClassifyRecipe:
    """Return `requested` with defaults for the fields that `settings` does not contain."""
    defaults: dict[str, Any] = {}
    if requested.minutes:
        epochs = 60 * requested.minutes / workload.epoch_seconds
    else:
        epochs = defaults["epochs"] = requested.epochs or _select_epochs(workload, requested)

    # Small data sets need small batches to get enough steps.
    batch_size = min(workload.max_batch_size, max(16, 2 ** round(math.log2(workload.sample_count / 100))))
    defaults["batch_size"] = batch_size = requested.batch_size if "batch_size" in settings else batch_size
    optimizer = "adamw" if workload.pretrained and "optimizer" not in settings else requested.optimizer
    effective_batch_size = batch_size * requested.accumulate_batches
    learning_rate = Recipe(optimizer=optimizer).peak_lr * math.sqrt(min(1, effective_batch_size / 256))
    defaults["lr"] = round(learning_rate * (0.3 if workload.has_source else 1), 6)
    if workload.has_new_classes and optimizer == "muon":  # new classifier rows must converge in few steps
        defaults["head_ratio"] = max(1.0, 640 / max(16, batch_size))
    if optimizer == "sgd":
        defaults |= {"momentum": 0.9, "weight_decay": 5e-4}
        if requested.loss != "cross_entropy":  # those losses start in the hundreds
            defaults["lr"] = round(defaults["lr"] / 50, 8)
    if optimizer == "levenberg_marquardt":
        defaults |= {key: getattr(_MNIST, key) for key in ("batch_size", "lr", "warmup_steps", "loss")}
    if workload.pretrained:
        defaults |= {
            "optimizer": optimizer,
            "lr": round((0.6 if optimizer == "adamw" else 0.3) * learning_rate, 6),
            "head_ratio": 10.0 if workload.has_new_classes else 1.0,
            "linear_probe": workload.has_new_classes and workload.preprocessing is not None,
            "frozen": () if requested.cache_features else FROZEN_PREFIXES,
            "frozen_statistics": True,
            "label_smoothing": 0.1,
        }
    if requested.cache_features:  # these act on the feature maps
        defaults |= {"mirror": False, "shift": 1 / 8, "cutout": 0.4}
    else:
        defaults |= _get_augmentation_settings(workload.preprocessing, epochs, workload.pretrained)
    return apply_defaults(requested, defaults, settings)


def apply_defaults(recipe: ClassifyRecipe, defaults: Mapping[str, Any], settings: Mapping[str, Any]) -> ClassifyRecipe:
    """Set the fields that the user's `settings` omit or set to None."""
    return replace(
        recipe, **{key: value for key, value in defaults.items() if getattr(recipe, key) is None or key not in settings}
    )


def _select_epochs(workload: ClassifyWorkload, recipe: ClassifyRecipe) -> int:
    if recipe.cache_features:
        epochs = min(max(1, workload.sample_count // _SAMPLES_PER_CACHED_EPOCH), _MAX_CACHED_EPOCHS)
        return epochs if workload.has_new_classes else _MAX_CACHED_EPOCHS
    epochs = select_default_epochs(workload.epoch_seconds)
    if workload.pretrained:
        return min(epochs, 40, max(5, round(_FINE_TUNING_SAMPLE_COUNT / workload.sample_count)))
    return epochs


def _get_augmentation_settings(preprocessing: Preprocessing | None, epochs: float, pretrained: bool) -> dict[str, Any]:
    """Augmentation gets stronger with the number of epochs."""
    if preprocessing is None:
        return {"mirror": False}  # the user's Dataset does its own augmentation
    if preprocessing.fit == Fit.GLYPH:
        return {"shift": 0.06, "zoom": 0.1, "rotate": 10.0, "padding": "black"}
    if pretrained:  # it overfits a small data set within a few epochs
        return {"shift": 1 / 8, "zoom": 0.35, "rotate": 15.0, "cutout": 0.4}
    photographs = math.prod(preprocessing.size) > 48 * 48
    return {
        "shift": 1 / 16 if epochs < 20 else 1 / 8,
        "cutout": 0.0 if epochs < 20 else 0.25 if epochs < 35 else 0.375,
        "zoom": 0.2 if photographs else 0.0,
    }


@dataclass(frozen=True)
class PaperRecipe:
    recipe: ClassifyRecipe
    inputs: dict[str, Any]  # preprocessing settings; omitted ones are measured on the data
    network: dict[str, Any]


_CIFAR = ClassifyRecipe(
    epochs=300,
    batch_size=64,
    optimizer="sgd",
    lr=0.1,
    momentum=0.9,
    nesterov=False,
    weight_decay=1e-4,
    schedule="step",
    warmup_steps=0,
    label_smoothing=0.0,
    mirror=True,
    alternate_flips=False,
    shift=4 / 32,
    padding="black",
)
_SVHN = replace(_CIFAR, epochs=40, mirror=False, shift=0.0, use_extra=True)
_IMAGENET = replace(
    _CIFAR,
    epochs=100,
    batch_size=256,
    nesterov=True,
    milestones=(0.3, 0.6, 0.9),
    label_smoothing=0.1,
    smooth_others_only=True,
    shift=0.0,
    random_crop=True,
    sync_batchnorm=True,
)
_IMAGENET_SK = replace(_IMAGENET, epochs=120, schedule="cosine", mixup=0.2)
_MNIST = ClassifyRecipe(
    epochs=20,
    batch_size=500,  # updates are per sample; an epoch's first 500 samples give its curvatures
    optimizer="levenberg_marquardt",
    lr=5e-5,  # a tenth of the paper's, which saturates C3 and C5
    schedule="step",
    milestones=(0.1, 0.25, 0.4, 0.6),
    drops=(0.4, 0.5, 0.5, 0.2),
    warmup_steps=5,  # not in the paper: see LevenbergMarquardtStep
    reshuffle=False,
    loss="mse",
    mirror=False,
    padding="black",
    precision="fp32",
    compile=False,
)
_MNIST_DISTORTED = replace(_MNIST, shift=1.5 / 32, zoom=0.1, squeeze=0.08, shear=0.2, unwarped=0.1)

CIFAR10_INPUTS = {"size": (32, 32), "mean": (0.4914, 0.4822, 0.4465), "std": (0.2023, 0.1994, 0.2010)}
CIFAR100_INPUTS = {"size": (32, 32), "mean": (0.5071, 0.4867, 0.4408), "std": (0.2675, 0.2565, 0.2761)}

PAPER_RECIPES = {
    "paper-cifar10": PaperRecipe(_CIFAR, CIFAR10_INPUTS, {}),
    "paper-cifar100": PaperRecipe(_CIFAR, CIFAR100_INPUTS, {}),
    "paper-svhn": PaperRecipe(_SVHN, {"size": (32, 32)}, {"dropout": 0.2}),
    "paper-imagenet": PaperRecipe(_IMAGENET, IMAGENET_INPUTS, {}),
    "paper-imagenet-sk": PaperRecipe(_IMAGENET_SK, IMAGENET_INPUTS, {}),
    "paper-mnist": PaperRecipe(_MNIST, {}, {}),
    "paper-mnist-distorted": PaperRecipe(_MNIST_DISTORTED, {}, {}),
}


def select_paper_recipe(network: Mapping[str, Any], labels: list[str]) -> str:
    """Resolve `recipe='paper'` from the network's settings and the class labels."""
    if network.get("stem") == "imagenet" and network.get("transform") == "selective":
        return "paper-imagenet-sk"
    if network.get("stem") == "imagenet":
        return "paper-imagenet"
    if len(labels) == 10 and all(label.isdecimal() for label in labels):
        return "paper-svhn"
    return "paper-cifar100" if len(labels) == 100 else "paper-cifar10"
