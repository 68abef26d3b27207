"""The training hyperparameters that all tasks share. Each task's recipe extends `Recipe`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1, le=10**9)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
NonNegative = Annotated[float, Meta(ge=0, le=1e30)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]

DEFAULT_MINUTES = 10
_MIN_EPOCHS, _MAX_EPOCHS = 3, 60
_DEFAULT_LRS = {"muon": 0.05, "adamw": 0.002, "sgd": 0.1, "adadelta": 1.0, "levenberg_marquardt": 5e-5}


class Recipe(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    epochs: Count | None = None
    minutes: Positive | None = None
    max_images: Count | None = None  # of each training split; None: as many as load in half of `minutes`
    early_stopping: Count | None = None  # end the run after this many epochs without a better validation score
    batch_size: Count = 256  # summed over all processes
    accumulate_batches: Count = 1
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    optimizer: Literal["muon", "adamw", "sgd", "adadelta", "levenberg_marquardt"] = "muon"
    lr: Positive | None = None  # None: the optimizer's default learning rate
    adam_ratio: Positive = 0.1  # with Muon, AdamW's learning rate as a fraction of `lr`
    head_ratio: Positive = 1.0  # multiplies the learning rate of the module named `head`
    momentum: Fraction = 0.8  # for Adadelta, rho
    nesterov: bool = True
    weight_decay: NonNegative = 0.03
    clip_norm: Positive | None = None
    ema: Fraction = 0.0  # decay of the exponential moving average of the weights; 0 disables it

    schedule: Literal["linear", "cosine", "step", "constant"] = "linear"
    milestones: tuple[Fraction, ...] = (0.5, 0.75)  # fractions of the budget at which "step" lowers the learning rate
    drops: Annotated[tuple[Positive, ...], Meta(min_length=1)] = (0.1,)  # the factor at each; the last one repeats
    reshuffle: bool = True  # False: every epoch has the sample order of the first
    warmup_steps: Annotated[int, Meta(ge=0)] = 10

    frozen: tuple[str, ...] = ()  # names of the modules that are not trained
    frozen_statistics: bool = False  # keep the BatchNorm running statistics; in a detector, those of the backbone
    checkpointing: bool = False  # gradient checkpointing of the recurrent steps
    sync_batchnorm: bool = False
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    compile: bool | None = None  # None: if the run is long enough to amortize it, and the network is not fused
    fuse: bool | None = None  # None: if a batch has enough FLOPs to amortize the overhead
    workers: Annotated[int, Meta(ge=0, le=256)] | None = None  # data loader processes for streamed data
    tensorboard: bool = False

    def __post_init__(self) -> None:
        if self.epochs and self.minutes:
            raise ValueError("give epochs or minutes, not both")

    def allows_fusion(self, default: bool) -> bool:
        return (default if self.fuse is None else self.fuse) and not self.compile and not self.sync_batchnorm

    @property
    def peak_lr(self) -> float:
        return self.lr or _DEFAULT_LRS[self.optimizer]


def select_default_epochs(epoch_seconds: float) -> int:
    return min(_MAX_EPOCHS, max(_MIN_EPOCHS, round(60 * DEFAULT_MINUTES / epoch_seconds)))
