"""Named starting points. Each is only a choice of settings for the one detector."""

from msgspec.structs import replace

from frcnn.config import (
    MOBILENET,
    BackboneConfig,
    BoxLoss,
    Config,
    HeadConfig,
    InputConfig,
    Preset,
    PyramidConfig,
    Recipe,
    RpnConfig,
    Sampling,
    TrunkConfig,
    override,
)
from frcnn.errors import SettingsError

_MODERN_HEAD = HeadConfig(
    iou_aware=True, min_score=0.01, nms_iou=0.8, soft_sigma=0.5, vote_sigma=0.03
)

_NANO = Preset(
    Config(
        input=InputConfig(short_side=384, long_side=640),
        backbone=BackboneConfig(MOBILENET, levels=3),
        pyramid=PyramidConfig(channels=96, smooth=False, mixers=(2, 1), extra_level=False),
        rpn=RpnConfig(
            anchor_sizes=((20, 36), (60, 100), (170, 290)),
            channels=64,
            sampling=Sampling(128, 0.5, 0.6, (0.0, 0.3)),
            box_loss=BoxLoss("giou", weight=2.0),
            train_top=(300, 300),
            test_top=(200, 100),
        ),
        head=replace(
            _MODERN_HEAD,
            grid=(6, 6),
            canonical_size=112,
            context=1.3,
            agnostic=True,
            gist=False,
            widths=(384, 384),
            cascade_ious=(0.5,),
            sampling=Sampling(64, 0.4, 0.5, (0.0, 0.5)),
            box_loss=BoxLoss("giou", weight=5.0),
        ),
    ),
    Recipe(learning_rate=1e-3, backbone_rate=0.4, frozen_stride=8, crop=0.8),
)

_BASE = replace(_NANO, model=replace(_NANO.model, trunk=TrunkConfig()))

_BALANCED = Preset(
    Config(
        input=InputConfig(pad_multiple=64),
        rpn=RpnConfig(box_loss=BoxLoss("giou", weight=2.0), train_top=(2000, 1000)),
        head=replace(_MODERN_HEAD, box_loss=BoxLoss("giou", weight=10.0)),
    ),
    Recipe(),
)

_ACCURATE = override(
    _BALANCED,
    {
        "model": {
            "backbone": {"name": "convnext_tiny.fb_in22k_ft_in1k"},
            "pyramid": {"layer_norm": True},
            "head": {"cascade_ious": (0.6, 0.7), "box_loss": {"weight": 5.0}},
        },
        "recipe": {"backbone_rate": 0.4},
    },
)


def _paper(network: str, grid: int, fc7: int, rpn_width: int, frozen: int) -> dict[str, Preset]:
    """Fast and Faster R-CNN on one of the papers' networks."""
    fast = Config(
        input=InputConfig(pad_multiple=1),
        backbone=BackboneConfig(network, levels=1),
        pyramid=None,
        rpn=None,
        head=HeadConfig(
            pooling="max",
            grid=(grid, grid),
            widths=(4096, fc7),
            dropout=0.5,
            measure_offsets=True,
            sampling=Sampling(64, 0.25, 0.5, (0.1, 0.5)),
            box_loss=BoxLoss(beta=1.0),
            nms_iou=0.3,
        ),
    )
    faster = replace(
        fast,
        rpn=RpnConfig(
            anchor_sizes=((128, 256, 512),),
            anchor_style="paper",
            channels=rpn_width,
            softmax=True,
            ignore_border=True,
            train_top=(12000, 2000),
            test_top=(6000, 300),
            min_side=16,
            filter_first=True,
        ),
        head=replace(fast.head, measure_offsets=False, sampling=Sampling(128, 0.25, 0.5, (0, 0.5))),
    )
    # 40,000 updates of two images are 16 passes over the papers' 5,011; 70,000 are 28.
    sgd = Recipe(
        epochs=16,
        batch_size=2,
        optimiser="sgd",
        learning_rate=1e-3,
        weight_decay=5e-4,
        bias_rate=2.0,
        warmup=0.0,
        drop_at=0.75,
        average=False,
        frozen_stride=frozen,
        scale_jitter=(1.0, 1.0),
        colour_jitter=0.0,
        fit_data=False,
    )
    if network != "vgg16":  # No ImageNet weights exist for these, so they start from scratch.
        sgd = replace(sgd, learning_rate=3e-3, warmup=0.05)
    return {
        f"fast-{network}": Preset(fast, sgd),
        f"faster-{network}": Preset(
            faster, replace(sgd, epochs=28, drop_at=5 / 7, decay_biases=True)
        ),
    }


PRESETS = {
    "nano": _NANO,
    "base": _BASE,
    "balanced": _BALANCED,
    "accurate": _ACCURATE,
    **_paper("vgg16", grid=7, fc7=4096, rpn_width=512, frozen=2),
    **_paper("zf", grid=6, fc7=4096, rpn_width=256, frozen=0),
    **_paper("vggm", grid=6, fc7=1024, rpn_width=256, frozen=2),
}


def with_image_size(settings: Preset, short_side: int | None) -> Preset:
    """The long side keeps its ratio to the short one."""
    if short_side is None:
        return settings
    sides = settings.model.input
    long_side = round(sides.long_side * short_side / sides.short_side)
    return override(
        settings, {"model": {"input": {"short_side": short_side, "long_side": long_side}}}
    )


def preset_named(name: str) -> Preset:
    if name not in PRESETS:
        raise SettingsError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
    return PRESETS[name]
