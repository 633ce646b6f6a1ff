"""Writing one dataset in every format, the way the labelling tools do.

A dataset is a list of images, each (file name, (width, height), [(class, x1, y1, x2, y2), ...]).
"""

import csv
import json
import zlib
from xml.sax.saxutils import escape, quoteattr

from PIL import Image
from scenes import voc_xml

PETS = [
    ("a.jpg", (80, 60), [("cat", 4, 5, 40.5, 30), ("dog", 30, 20, 70, 55)]),
    ("b.jpg", (60, 90), [("dog", 10, 10.25, 50, 80)]),
    ("c.jpg", (64, 64), []),
]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1), "utf-8")


def put_image(path, size, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    colour = tuple(zlib.crc32(path.name.encode()).to_bytes(4)[:3])
    Image.new("RGB", size, colour).save(path, **options)


def stem(name):
    return name.rpartition(".")[0]


def classes_of(images):
    return sorted({name for *_, objects in images for name, *_ in objects}) or ["unused"]


def voc(root, images):
    for name, size, objects in images:
        escaped = [(escape(label), *box) for label, *box in objects]
        put(root / "Annotations" / f"{stem(name)}.xml", voc_xml(name, size, escaped))


def coco_content(images):
    classes = classes_of(images)
    return {
        "images": [
            {"id": id, "file_name": name, "width": w, "height": h}
            for id, (name, (w, h), _) in enumerate(images)
        ],
        "categories": [{"id": 3 * id, "name": name} for id, name in enumerate(classes)],
        "annotations": [
            {
                "image_id": id,
                "category_id": 3 * classes.index(name),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for id, (*_, objects) in enumerate(images)
            for name, x1, y1, x2, y2 in objects
        ],
    }


def coco(root, images):
    put(root / "annotations" / "instances.json", coco_content(images))


def yolo(root, images):
    classes = classes_of(images)
    put(root / "data.yaml", f"train: ../images\nnames: {json.dumps(classes, ensure_ascii=False)}\n")
    for name, (w, h), objects in images:
        rows = [
            f"{classes.index(label)} {(x1 + x2) / 2 / w} {(y1 + y2) / 2 / h} {(x2 - x1) / w} {(y2 - y1) / h}\n"
            for label, x1, y1, x2, y2 in objects
        ]
        put(root / "labels" / f"{stem(name)}.txt", "".join(rows))


def labelme(root, images):
    for name, (w, h), objects in images:
        shapes = [
            {"label": label, "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle"}
            for label, x1, y1, x2, y2 in objects
        ]
        content = {
            "shapes": shapes,
            "imagePath": f"..\\images\\{name}",
            "imageWidth": w,
            "imageHeight": h,
        }
        put(root / "labels" / f"{stem(name)}.json", content)


def cvat(root, images):
    lines = []
    for name, (w, h), objects in images:
        lines.append(f'<image name="{name}" width="{w}" height="{h}">')
        for label, x1, y1, x2, y2 in objects:
            lines.append(
                f'<box label={quoteattr(label)} xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
            )
        lines.append("</image>")
    put(root / "annotations.xml", "\n".join(["<annotations>", *lines, "</annotations>"]))


def label_studio(root, images):
    def result(size, label, x1, y1, x2, y2):
        x, y = 100 / size[0], 100 / size[1]
        value = {"x": x1 * x, "y": y1 * y, "width": (x2 - x1) * x, "height": (y2 - y1) * y}
        return {"type": "rectanglelabels", "value": value | {"rectanglelabels": [label]}}

    tasks = [
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"},
            "annotations": [{"result": [result(size, *item) for item in objects]}],
        }
        for name, size, objects in images
    ]
    put(root / "export.json", tasks)


def table(root, images):
    with (root / "boxes.csv").open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"])
        rows.writerows(
            [name, *size, *item] for name, size, objects in images for item in objects or [[]]
        )


WRITERS = {
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "labelme": labelme,
    "cvat": cvat,
    "label-studio": label_studio,
    "csv": table,
}


def write(root, format, images=PETS):
    for name, size, _ in images:
        put_image(root / "images" / name, size)
    WRITERS[format](root, images)
    return root


def label_files(root):
    return sorted(path for path in root.rglob("*.*") if path.parent.name != "images")


def contents(dataset):
    """A loaded dataset in the writers' terms."""
    return sorted(
        (
            sample.path.name,
            (sample.width, sample.height),
            [
                (dataset.classes[k], *box.astype(float).round(2).tolist())
                for k, box in zip(sample.labels, sample.boxes, strict=True)
            ],
        )
        for samples in dataset.splits.values()
        for sample in samples
    )


def messages(dataset):
    return "\n".join(f"{file.name}: {message}" for file, message in dataset.problems)


def faults(dataset):
    """The problems, without the remarks that a random dataset may well earn."""
    remarks = "holds no boxes", "remove the copies"
    return [p for p in dataset.problems if not any(remark in p.message for remark in remarks)]
