"""Train on a dataset class written as in torchvision's detection tutorial, with a callback.

python examples/own_dataset.py
"""

import torch
from torchvision import tv_tensors

import frcnn

CLASSES = ["red", "blue"]


class Squares(torch.utils.data.Dataset):
    """Made-up images, each with one square. Label 0 is the background, so red is 1 and blue 2."""

    def __init__(self, seeds: range) -> None:
        self.seeds = seeds

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, index: int) -> tuple[tv_tensors.Image, dict[str, torch.Tensor]]:
        generator = torch.Generator().manual_seed(self.seeds[index])
        image = torch.randint(90, 150, (3, 96, 128), dtype=torch.uint8, generator=generator)
        x, y = torch.randint(0, 56, (2,), generator=generator).tolist()
        label = 1 + index % 2
        image[:, y : y + 40, x : x + 40] = 0
        image[0 if label == 1 else 2, y : y + 40, x : x + 40] = 255
        boxes = tv_tensors.BoundingBoxes(
            [[x, y, x + 40, y + 40]], format="XYXY", canvas_size=(96, 128)
        )
        return tv_tensors.Image(image), {"boxes": boxes, "labels": torch.tensor([label])}


def good_enough(record: dict) -> bool:
    print(f"Epoch {record['epoch']}: AP50 {record['ap50']:.2f}")
    return record["ap50"] > 0.95


if __name__ == "__main__":
    train, val = Squares(range(32)), Squares(range(100, 108))
    run = frcnn.train(
        train,
        val=val,
        classes=CLASSES,
        preset="nano",
        image_size=96,
        batch_size=4,
        epochs=20,
        callbacks=[good_enough],
        verbose=False,
    )
    print(f"AP50 {frcnn.evaluate(run, val, classes=CLASSES).ap50:.2f}, saved in {run.folder}")
