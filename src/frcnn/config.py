"""Every setting, declared once for model files, TOML files, flags and help."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from frcnn.errors import SettingsError

Count = Annotated[int, Meta(ge=1, le=100_000)]
Width = Annotated[int, Meta(ge=1, le=8192)]
Depth = Annotated[int, Meta(ge=0, le=8)]
Side = Annotated[int, Meta(ge=32, le=16_384)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Weight = Annotated[float, Meta(ge=0, le=1e6)]
SearchMode = Literal["single", "fast", "quality"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
Intensity = tuple[float, float]
NetworkName = Annotated[str, Meta(pattern=r"^[\w.-]+$")]
Grid = tuple[Annotated[int, Meta(ge=1, le=32)], Annotated[int, Meta(ge=1, le=32)]]
Context = Annotated[float, Meta(ge=1, le=4)]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MOBILENET = "mobilenetv3_large_100.ra_in1k"


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A frozen group of settings. Change one with `override`, which validates."""


class InputConfig(Settings, frozen=True):
    short_side: Side = 600
    """An image is resized until its shorter side has this many pixels."""
    long_side: Side = 1000
    """The limit of its longer side."""
    pad_multiple: Annotated[int, Meta(ge=1, le=256)] = 32
    """Each side is then padded to a multiple of this."""
    resize: Literal["antialias", "bilinear"] = "antialias"
    """`bilinear` is torchvision's way: a full-size decode, floored sizes and no antialiasing."""
    mean: tuple[float, float, float] = IMAGENET_MEAN
    """What is taken from the pixels, which run from 0 to 1. timm gives a backbone's own."""
    std: tuple[Positive, Positive, Positive] = IMAGENET_STD
    """What they are then divided by."""
    tile: Side | None = None
    """Cut larger images into overlapping squares of this side."""
    intensity: Intensity | None = None
    """The values of a deep, signed or float image that become black and white."""

    def resized(self, width: int, height: int) -> tuple[int, int]:
        """The width and height at which the network sees an image."""
        scale = min(self.short_side / min(width, height), self.long_side / max(width, height))
        whole = math.floor if self.resize == "bilinear" else round
        return max(whole(width * scale), 1), max(whole(height * scale), 1)

    def for_tiles(self, tile: int) -> "InputConfig":
        """A tile keeps its own pixels, as far as the area of the largest input allows.

        A model that trained on tiles sees them at the size that it learnt.
        """
        largest = self.padded(math.isqrt(self.short_side * self.long_side))
        side = max(min(tile, largest), self.short_side)
        return self if self.tile else replace(self, short_side=side)

    def padded(self, side: int) -> int:
        """A resized side with its padding. No backbone can take less than 64 pixels."""
        return math.ceil(max(side, 64) / self.pad_multiple) * self.pad_multiple


class BackboneConfig(Settings, frozen=True):
    name: NetworkName = "resnet50.a1_in1k"
    """A timm model, or the papers' `zf`, `vggm` or `vgg16`."""
    levels: Annotated[int, Meta(ge=1, le=6)] = 4
    """How many feature maps to use, counted from the coarsest."""
    norm_eps: Fraction | None = None
    """Replaces the epsilon of its batch norms."""


class PyramidConfig(Settings, frozen=True):
    channels: Width = 256
    """The width of its maps."""
    smooth: bool = True
    """A 3×3 convolution after each merge."""
    norm: bool = False
    """A frozen batch norm after each of its layers."""
    layer_norm: bool = False
    """Normalise the backbone's maps first. ConvNeXt's are large enough to upset a deep head."""
    mixers: tuple[Depth, ...] = ()
    """How many ConvNeXt blocks follow each merge, from the coarsest level down."""
    extra_level: bool = True
    """Give the RPN one more level, subsampled from the coarsest."""


class Sampling(Settings, frozen=True):
    """How candidates are labelled by their overlap with objects, and drawn for a loss."""

    count: Count
    """How many candidates of an image a loss sees."""
    positive_fraction: Fraction
    """The largest share of them that may be objects."""
    positive_iou: Fraction
    """A candidate is an object from this overlap up."""
    negative_iou: tuple[Fraction, Fraction]
    """Background is the half-open band between these two overlaps."""


class BoxLoss(Settings, frozen=True):
    kind: Literal["smooth_l1", "giou"] = "smooth_l1"
    """What measures a box's error."""
    beta: Weight = 1 / 9
    """Smooth-L1 is quadratic below this."""
    weight: Weight = 1.0
    """The papers' λ."""


class RpnConfig(Settings, frozen=True):
    anchor_sizes: tuple[tuple[Positive, ...], ...] = ((32,), (64,), (128,), (256,), (512,))
    """For each level, the square roots of its anchors' areas."""
    anchor_ratios: tuple[Positive, ...] = (0.5, 1.0, 2.0)
    """Height over width."""
    anchor_style: Literal["exact", "paper", "torchvision"] = "exact"
    """Where anchors are centred and how they are rounded."""
    channels: Width = 256
    """The width of its hidden layers."""
    convs: Annotated[int, Meta(ge=1, le=8)] = 1
    """How many 3×3 layers it has."""
    softmax: bool = False
    """Two scores for each anchor, as in the paper, instead of one."""
    ignore_border: bool = False
    """Leave anchors that cross the image's edge out of the loss."""
    sampling: Sampling = Sampling(256, 0.5, 0.7, (0.0, 0.3))
    box_loss: BoxLoss = BoxLoss()
    train_top: tuple[Count, Count] = (2000, 2000)
    """Proposals kept before NMS (for each level) and after it, in training."""
    test_top: tuple[Count, Count] = (1000, 1000)
    """The same in detection."""
    nms_iou: Fraction = 0.7
    """A proposal that overlaps a better one by more is dropped."""
    min_score: Fraction = 0.0
    """The lowest objectness of a proposal, in detection."""
    min_side: Weight = 1e-3
    """The shortest side of a proposal, in resized pixels."""
    filter_first: bool = False
    """Drop small boxes before the top-N, as the paper does, at the cost of decoding them all."""


class SearchConfig(Settings, frozen=True):
    """Selective search, which supplies the proposals when there is no RPN."""

    mode: SearchMode = "fast"
    """How many colour spaces and similarities it tries."""
    count: Count = 2000
    """How many proposals an image gets."""


class HeadConfig(Settings, frozen=True):
    pooling: Literal["align", "align_legacy", "max"] = "align"
    """`align_legacy` lacks the half-cell shift, as in torchvision. `max` is RoI max pooling."""
    grid: Grid = (7, 7)
    """Rows and columns."""
    samples: Annotated[int, Meta(ge=1, le=8)] = 2
    """RoIAlign's samples along each side of a bin."""
    canonical_size: Positive = 224
    """Boxes of this size pool from the stride-16 level."""
    context: Context = 1.0
    """A region is enlarged by this factor before it is pooled."""
    agnostic: bool = False
    """Find boxes and their quality for all classes at once, with one head for the whole cascade."""
    gist: bool = True
    """An agnostic head also reads a region's mean in the backbone's last map."""
    convs: Depth = 0
    """How many 3×3 layers come before the fully connected ones."""
    widths: tuple[Width, ...] = (1024, 1024)
    """The fully connected layers: fc6 and fc7."""
    ranks: tuple[Width, ...] = ()
    """Each of those layers' rank after truncated SVD. Pretrained ones start from theirs."""
    dropout: Fraction = 0.0
    """The share of each fully connected layer's outputs that training drops."""
    offset_std: tuple[Positive, Positive, Positive, Positive] = (0.1, 0.1, 0.2, 0.2)
    """The unit of each regressed offset: x, y, width and height."""
    measure_offsets: bool = False
    """Replace `offset_std` by each class's mean and spread in the training set, as Fast R-CNN."""
    cascade_ious: tuple[Fraction, ...] = ()
    """A further head for each of these foreground thresholds."""
    sampling: Sampling = Sampling(512, 0.25, 0.5, (0.0, 0.5))
    box_loss: BoxLoss = BoxLoss()
    iou_aware: bool = False
    """Teach a region's score to be the overlap that its regressed box reaches."""
    min_score: Fraction = 0.05
    """The lowest score that counts in evaluation."""
    min_side: Weight = 1e-2
    """The shortest side of a detection, in resized pixels."""
    nms_iou: Fraction = 0.5
    """A box that overlaps a better one of its class by more is dropped."""
    soft_sigma: Weight = 0.0
    """Above 0, Soft-NMS follows: each better box of its class scales a score by exp(-IoU² / σ)."""
    vote_sigma: Weight = 0.0
    """Above 0, a detection moves to the mean of its class's boxes near it."""
    max_detections: Count = 100
    """How many detections an image gets at first. A crowded one runs again with more."""

    def __post_init__(self) -> None:
        if not self.widths or len(self.ranks) not in (0, len(self.widths)):
            raise ValueError("a head needs a width, and either no ranks or one for each width")


class TrunkConfig(Settings, frozen=True):
    """A second branch on a vision transformer, with a neck, an RPN and a head of its own."""

    name: NetworkName = "vit_small_patch14_dinov2.lvd142m"
    """A timm vision transformer."""
    mean: tuple[float, float, float] = IMAGENET_MEAN
    """What is taken from its pixels, which run from 0 to 1."""
    std: tuple[Positive, Positive, Positive] = IMAGENET_STD
    """What they are then divided by."""
    channels: Width = 96
    """The width of its neck's maps."""
    grid: Grid = (7, 7)
    """The rows and columns that its head pools."""
    context: Context = 1.4
    """A region is enlarged by this factor before it is pooled."""
    widths: tuple[Width, ...] = (512, 512)
    """Its head's fully connected layers."""
    share: Fraction = 0.7
    """Its weight in each score and box. The other branch has the rest."""


class Config(Settings, frozen=True):
    """What a model is. With a pyramid of None it has one map; with an RPN of None it is Fast."""

    input: InputConfig = InputConfig()
    backbone: BackboneConfig = BackboneConfig()
    pyramid: PyramidConfig | None = PyramidConfig()
    rpn: RpnConfig | None = RpnConfig()
    search: SearchConfig = SearchConfig()
    head: HeadConfig = HeadConfig()
    trunk: TrunkConfig | None = None
    min_score: Fraction = 0.5
    """The threshold that detection uses when it is given none."""
    class_min_scores: tuple[Fraction, ...] = ()
    """Each class's own threshold, in the classes' order. These replace `min_score`."""

    def __post_init__(self) -> None:
        if self.pyramid is None and self.backbone.levels != 1:
            raise ValueError("a model without a pyramid needs backbone.levels = 1")
        if self.rpn is None:
            return
        levels = self.backbone.levels + bool(self.pyramid and self.pyramid.extra_level)
        counts = {len(sizes) * len(self.rpn.anchor_ratios) for sizes in self.rpn.anchor_sizes}
        if len(self.rpn.anchor_sizes) != levels or len(counts) != 1 or 0 in counts:
            raise ValueError(f"rpn.anchor_sizes needs {levels} equally long lists, one a level")

    def trunk_branch(self) -> "Config":
        """The trunk's branch as a model by itself. Its other settings are this model's."""
        trunk = self.trunk
        assert trunk is not None
        twice = (self.head.sampling.positive_iou,)
        head = replace(self.head, agnostic=True, gist=True, cascade_ious=twice)
        return replace(
            self,
            input=replace(self.input, mean=trunk.mean, std=trunk.std),
            backbone=BackboneConfig(trunk.name, self.backbone.levels),
            pyramid=PyramidConfig(
                trunk.channels, extra_level=bool(self.pyramid and self.pyramid.extra_level)
            ),
            head=replace(
                head, grid=trunk.grid, context=trunk.context, widths=trunk.widths, ranks=()
            ),
            trunk=None,
        )


def _flag(help: str, **limits: Any) -> Meta:
    """Mark a recipe field as a command-line flag."""
    return Meta(description=help, **limits)


class Recipe(Settings, frozen=True):
    """How a model is trained."""

    epochs: Annotated[int, _flag("passes over the data, per step if alternating", ge=1)] | None = (
        None
    )
    minutes: Annotated[float, _flag("finish the schedule within this time", gt=0)] | None = None
    batch_size: Annotated[int, _flag("images per step and process", ge=1, le=1024)] = 8
    accumulate: Annotated[int, _flag("batches per weight update", ge=1, le=1024)] = 1
    learning_rate: Annotated[float, _flag("the peak rate", gt=0, le=100)] = 2e-4
    seed: Annotated[int, _flag("seeds weights, order and augmentation", ge=0, lt=2**32)] = 0
    schedule: Annotated[Literal["joint", "alternating"], _flag("joint, or the four steps")] = (
        "joint"
    )
    patience: Annotated[int, _flag("stop after this many scores without gain", ge=1)] | None = None
    validate_every: Annotated[int, _flag("epochs between validations", ge=1)] = 1
    precision: Annotated[Precision, _flag("auto, float32, bfloat16 or float16")] = "auto"
    optimiser: Literal["adamw", "sgd"] = "adamw"
    """SGD has a momentum of 0.9."""
    weight_decay: Weight = 0.05
    """The optimiser's own."""
    backbone_rate: Weight = 1.0
    """The backbone's rate, as a multiple of `learning_rate`."""
    bias_rate: Weight = 1.0
    """The biases' rate, as a multiple of their layer's."""
    decay_biases: bool = False
    """Apply weight decay to biases and norms too."""
    warmup: Fraction = 0.05
    """The share of the schedule over which the rate rises."""
    drop_at: Fraction | None = None
    """Divide the rate by ten at this share of the schedule, instead of the cosine decay."""
    clip_norm: Positive = 10.0
    """A longer gradient is scaled down to this."""
    average: bool = True
    """Validate and save a moving average of the weights."""
    frozen_stride: Annotated[int, Meta(ge=0)] = 4
    """Pretrained backbone layers up to this stride do not train."""
    train_trunk: bool = False
    """Train the trunk too, at a tenth of `learning_rate`."""
    views: Annotated[int, Meta(ge=1, le=4)] | None = None
    """A frozen trunk sees only this many fixed views of an image, and a CPU caches their maps."""
    fit_share: bool = False
    """At the end, choose the `model.trunk.share` that gives the best weights their best AP."""
    flip: bool = True
    """Mirror half of the views. Classes that mirror each other turn this off."""
    scale_jitter: tuple[Positive, Positive] = (0.65, 1.4)
    """The range of a view's zoom."""
    crop: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """The training canvas's sides, as a share of the resized image's."""
    colour_jitter: Fraction = 0.25
    """How far brightness, contrast and saturation vary, as a share."""
    fit_data: bool = True
    """Choose anchors and proposal and detection limits from the training set."""


class Preset(Settings, frozen=True):
    """A model with its recipe: the shape of a TOML settings file."""

    model: Config = Config()
    recipe: Recipe = Recipe()


class HeldOut(Settings, frozen=True):
    """The split that a run made for a dataset without one, as short hashes of its images."""

    train: tuple[str, ...]
    val: tuple[str, ...]


def merged(old: Any, new: Any) -> Any:
    """Nested dictionaries, with the values of `new` over those of `old`."""
    if isinstance(old, dict) and isinstance(new, Mapping):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return new


def override[S: Settings](settings: S, changes: Mapping[str, Any]) -> S:
    """A validated copy of `settings` with the nested `changes` applied."""
    try:
        values = merged(msgspec.to_builtins(settings), changes)
        return msgspec.convert(values, type(settings), strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(f"Bad setting: {str(error).replace('$.', '')}.") from error


def differences(old: Any, new: Any, name: str = "") -> list[str]:
    """Describe each setting that differs between two groups of the same kind."""
    if isinstance(old, Settings) and isinstance(new, Settings):
        return [
            line
            for field in old.__struct_fields__
            for line in differences(getattr(old, field), getattr(new, field), f"{name}.{field}")
        ]
    return [] if old == new else [f"{name[1:]} was {old} and is now {new}"]
