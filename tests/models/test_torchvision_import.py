import numpy as np
import pytest
import torch
from peer import VARIANTS, found_share, peer_detect, random_peer
from scenes import photo
from torchvision.models import get_model, get_model_weights

import frcnn
from frcnn.errors import ModelError

SMALL = {"min_size": 224, "max_size": 352, "rpn_post_nms_top_n_test": 100}
PHOTOS = [photo(500, 375), photo(213, 420), photo(90, 70)]
MOBILE = "fasterrcnn_mobilenet_v3_large_320_fpn"


@pytest.mark.parametrize(
    ("variant", "frozen_eps", "classes"),
    [
        (VARIANTS[0], 0.0, 91),
        (VARIANTS[0], None, 3),
        (VARIANTS[1], None, 5),
        (VARIANTS[2], 1e-5, 91),
        (VARIANTS[3], None, 2),
    ],
)
def test_an_import_finds_what_torchvision_finds(variant, frozen_eps, classes):
    peer = random_peer(variant, PHOTOS[0], frozen_eps, num_classes=classes, **SMALL)
    found = frcnn.from_torchvision(peer)(PHOTOS)
    expected = [peer_detect(peer, image) for image in PHOTOS]
    assert sum(len(own["boxes"]) for own in expected) > 30
    assert found_share(expected, found) >= 0.99
    assert sum(map(len, found)) <= 1.01 * sum(len(own["boxes"]) for own in expected)


def test_other_models_are_refused():
    with pytest.raises(ModelError, match="can be imported"):
        frcnn.from_torchvision(get_model("ssdlite320_mobilenet_v3_large", weights_backbone=None))


def test_published_names_and_state_dicts_load_through_torchvision(tmp_path, monkeypatch):
    """The hub's cache holds weights saved here, so nothing is downloaded."""
    peer = random_peer(MOBILE, PHOTOS[0], 1e-5)
    file = (
        tmp_path / "hub" / "checkpoints" / get_model_weights(MOBILE).COCO_V1.url.rpartition("/")[2]
    )
    file.parent.mkdir(parents=True)
    torch.save(peer.state_dict(), file)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    for name in (MOBILE, file):
        detector = frcnn.load(name, device="cpu")
        assert found_share([peer_detect(peer, PHOTOS[0])], [detector(PHOTOS[0])]) >= 0.99
        assert np.take(detector.classes, [0, 12, 89]).tolist() == [
            "person",
            "stop sign",
            "toothbrush",
        ]


def test_a_failed_download_is_one_clear_line(cli, tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    result = cli("detect", "example", "--model", MOBILE)
    assert result.code == 1
    assert "Check the connection" in result.err.splitlines()[-1]


def test_a_pickle_with_code_in_it_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    torch.save({"model": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(ModelError, match="more than weights"):
        frcnn.load(tmp_path / "trap.pth")
    assert not (tmp_path / "sprung").exists()
