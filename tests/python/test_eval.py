"""`kiln eval`, with models that look their outputs up in a table, by the grey level of the picture."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from PIL import Image
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import small_models
import tensorkiln

ROOT = Path(__file__).resolve().parents[2]
CANVAS = 64
SIZES = [(200, 400), (320, 160), (256, 256), (100, 200), (400, 200), (128, 128)]
CATEGORIES = {3: "cat", 7: "traffic light", 90: "dog"}
ROWS = 8 * 8 + 4 * 4 + 2 * 2
FIGURES = ["map", "map50", "map75", "map_small", "map_medium", "map_large"]


def kiln_eval(*arguments: str | Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([ROOT / "build/kiln", "eval", *arguments, "--threads", "1"], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def report(*arguments: str | Path) -> Any:
    return json.loads(kiln_eval(*arguments, "--json").stdout)


def refusal(*arguments: str | Path) -> str:
    return kiln_eval(*arguments, status=1).stderr


def lookup_model(path: Path, batch: int = 1, **tables: Any) -> Path:
    """Each output is the row of its table that the level at the picture's centre selects."""
    outputs = ", ".join(f"{'int64' if table.dtype == int else 'float'} {name}" for name, table in tables.items())
    nodes = "\n".join(f"{name} = Gather({name}_table, index)" for name in tables)
    graph = f"""(float[{batch}, 3, {CANVAS}, {CANVAS}] image) => ({outputs}) {{
        flat = Flatten(image)
        level = Gather <axis = 1> (flat, centre)
        index = Cast <to = 7> (level)
        {nodes}
    }}"""
    weights = {
        f"{name}_table": table if table.dtype == int else table.astype(np.float32) for name, table in tables.items()
    }
    onnx.save(small_models.parse(graph, centre=np.array(CANVAS * (CANVAS + 1) // 2), **weights), path)
    return path


def save_picture(path: Path, level: int, size: tuple[int, int] = (8, 8)) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size[::-1], level).save(path)


def config(folder: Path, text: str) -> list[str | Path]:
    (folder / "prep.yaml").write_text(text)
    return ["--preprocess", folder / "prep.yaml"]


SCORES = np.random.default_rng(0).normal(size=(25, 12))
LABELS = np.where(np.arange(25) < 12, np.arange(25), SCORES.argmax(1))


def top(scores: Any, k: int) -> Any:
    return pytest.approx((np.argsort(-scores)[:, :k] == LABELS[:, None]).any(1).mean())


def class_folders(folder: Path, names: list[str]) -> list[str | Path]:
    for level, label in enumerate(LABELS):
        save_picture(folder / "data" / names[label] / f"{level}.png", level)
    return ["--data", folder / "data", *config(folder, "scale: 1")]


@pytest.mark.parametrize("batch", [1, 4])
def test_two_classifiers_side_by_side(tmp_path: Path, batch: int) -> None:
    noisy = SCORES + np.random.default_rng(1).normal(size=SCORES.shape) / 2
    models = [lookup_model(tmp_path / f"{i}.onnx", batch, scores=table) for i, table in enumerate([SCORES, noisy])]
    data = class_folders(tmp_path, list("abcdefghijkl"))
    (tmp_path / "data/a/broken.jpg").write_text("not a picture")
    found = report(*models, *data)
    assert found["samples"] == 25 and [Path(one["file"]).name for one in found["skipped"]] == ["broken.jpg"]
    for row, scores in zip(found["models"], [SCORES, noisy], strict=True):
        assert (row["top1"], row["top5"]) == (top(scores, 1), top(scores, 5))
    second = found["models"][1]
    assert second["top1_agreement"] == pytest.approx((SCORES.argmax(1) == noisy.argmax(1)).mean())
    assert second["cosine/scores"] == pytest.approx(
        (SCORES * noisy).sum() / np.linalg.norm(SCORES) / np.linalg.norm(noisy)
    )
    text = kiln_eval(*models, *data)
    assert f"{100 * (second['top1'] - found['models'][0]['top1']):+.2f}" in text.stdout and "broken.jpg" in text.stderr


def test_classes_come_from_numbers_names_or_a_list(tmp_path: Path) -> None:
    model = lookup_model(tmp_path / "model.onnx", scores=SCORES)
    numbered = class_folders(tmp_path / "numbered", [str(i) for i in range(12)])
    assert report(model, *numbered)["models"][0]["top1"] == top(SCORES, 1)

    names = [f"n{99 - i}" for i in range(12)]
    (tmp_path / "classes.txt").write_text("\ufeff" + "".join(f"{name} a bird, a fowl\r\n" for name in names))
    named = class_folders(tmp_path / "named", names)
    assert report(model, *named, "--classes", tmp_path / "classes.txt")["models"][0]["top1"] == top(SCORES, 1)
    assert 'the folder "0" is not among' in refusal(model, *numbered, "--classes", tmp_path / "classes.txt")

    (tmp_path / "list.txt").write_text("".join(f"{level}.png {label}\n" for level, label in enumerate(LABELS)))
    assert report(model, *named, "--labels", tmp_path / "list.txt")["models"][0]["top5"] == top(SCORES, 5)
    rows = "".join(f'"{level}.png";{label};\r' for level, label in enumerate(LABELS))
    (tmp_path / "list.csv").write_text(f"Birds of 2024\r;;\rfile;class;\r{rows};;\r", encoding="utf-16")
    assert report(model, *named, "--labels", tmp_path / "list.csv")["models"][0]["top1"] == top(SCORES, 1)
    assert "line 1" in refusal(model, *named, "--labels", tmp_path / "classes.txt")
    assert "not the model's 12 classes" in refusal(model, *class_folders(tmp_path / "few", list("aabbccddeeff")))


def test_lists_with_row_numbers_repeats_or_gaps(tmp_path: Path) -> None:
    model, path = lookup_model(tmp_path / "model.onnx", scores=SCORES), tmp_path / "list.csv"
    arguments = [model, *class_folders(tmp_path, list("abcdefghijkl")), "--labels", path]
    rows = [f"{level},{level}.png,{label}\n" for level, label in enumerate(LABELS)]
    path.write_text("".join([",file,label\n", *rows, rows[3]]))
    found = report(*arguments)
    assert (found["samples"], found["models"][0]["top1"]) == (25, top(SCORES, 1))
    path.write_text("".join([*rows, "25,./3.png,4\n"]))
    assert '"3.png" is listed more than once' in refusal(*arguments)
    path.write_text("".join(rows[1:]))
    assert "data/a/0.png" in kiln_eval(*arguments).stderr


def test_a_picture_needs_no_extension(tmp_path: Path) -> None:
    arguments = class_folders(tmp_path, list("abcdefghijkl"))
    data = tmp_path / "data"
    (data / "a/0.png").rename(data / "a/download")
    (data / "b/1.png").rename(data / "b/shot.2024")
    (data / "c/2.png.bak").write_bytes((data / "c/2.png").read_bytes())
    (data / "makes.txt").write_text("BMW\n")
    (data / "README").write_text("P5 and P6 are the cameras.\n")
    found = report(lookup_model(tmp_path / "model.onnx", scores=SCORES), *arguments)
    assert (found["samples"], found["skipped"], found["models"][0]["top1"]) == (25, [], top(SCORES, 1))


def test_an_array_of_labels(tmp_path: Path) -> None:
    digits = ROOT / "scripts/digits"
    arguments: list[str | Path] = [digits / "model.onnx", "--data", digits / "images.npy"]
    assert report(*arguments, "--labels", digits / "labels.npy")["models"][0]["top1"] > 0.95
    np.save(tmp_path / "short.npy", np.arange(3))
    assert "there are 3 labels" in refusal(*arguments, "--labels", tmp_path / "short.npy")
    assert "no second model" in refusal(*arguments)
    assert "no picture is given" in refusal(*arguments, "--labels", digits / "labels.npy", "--preprocess", "unit")


class Scene:
    """Pictures with objects, and for each ROWS detections: near an object or anywhere, with many equal scores."""

    def __init__(self, folder: Path) -> None:
        random = np.random.default_rng(2)
        self.coco: Any = {"info": {}, "images": [], "annotations": []}
        self.coco["categories"] = [{"id": id, "name": name} for id, name in reversed(CATEGORIES.items())]
        self.results: list[Any] = []
        self.corners = np.zeros((len(SIZES), ROWS, 4))
        self.classes = random.integers(0, 3, (len(SIZES), ROWS))
        self.scores = random.integers(1, 16, (len(SIZES), ROWS)) / 32
        for level, (height, width) in enumerate(SIZES):
            save_picture(folder / "images" / f"{level}.png", level, (height, width))
            image = 50 - level
            self.coco["images"].append({"id": image, "file_name": f"{level}.png", "height": height, "width": width})
            size = np.array([width, height])
            boxes = np.sort(random.random((ROWS + 8, 2, 2)), axis=1) * size
            objects, boxes = boxes[: 8 if level else 0], boxes[8:]
            for i, box in enumerate(objects):
                bbox = [*box[0], *(box[1] - box[0])]
                self.coco["annotations"].append(
                    {"id": image * 10 + i, "image_id": image, "category_id": list(CATEGORIES)[i % 3], "bbox": bbox}
                    | {"area": bbox[2] * bbox[3] * 0.8, "iscrowd": int(i == 7), "segmentation": [[0, 0]]}
                )
                for row in (i, i + 8):
                    boxes[row] = np.clip(box + random.normal(size=(2, 2)) * (box[1] - box[0]) / 16, 0, size)
                    self.classes[level, row] = i % 3
                    self.scores[level, row] *= 2
            scale = CANVAS / size.max()
            self.corners[level] = (boxes * scale + (CANVAS - size * scale) / 2).reshape(ROWS, 4)
            for box, label, score in zip(boxes, self.classes[level], self.scores[level], strict=True):
                bbox = [*box[0], *(box[1] - box[0])]
                self.results.append(
                    {"image_id": image, "category_id": list(CATEGORIES)[label], "bbox": bbox, "score": score}
                )
        self.labels = folder / "instances.json"
        self.labels.write_text(json.dumps(self.coco))
        self.data = ["--data", folder / "images", *config(folder, "letterbox: true")]

    def outputs(self, layout: str) -> dict[str, Any]:
        corners, scores, classes = self.corners, self.scores[..., None], self.classes[..., None]
        centres, sizes = (corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]
        one_hot = np.eye(3)[self.classes]
        cells = np.array([(x, y, s) for s in (8, 16, 32) for y in range(CANVAS // s) for x in range(CANVAS // s)])
        strides = cells[:, 2:]

        def table(*columns: Any) -> Any:
            return np.concatenate(columns, axis=2)

        def padded(values: Any) -> Any:
            return np.concatenate([values, values[:, :5]], axis=1)

        fractions = table(centres, sizes) / CANVAS
        chances = np.maximum(one_hot * scores, 1e-9)
        by_id = np.full((*self.scores.shape, 92), 1e-9)
        by_id[..., [*CATEGORIES, 91]] = table(chances, 1 - scores)
        layouts: dict[str, dict[str, Any]] = {
            "detr": {"logits": np.log(table(chances, 1 - scores)) + 5, "pred_boxes": fractions},
            "detr with COCO's ids": {"logits": np.log(by_id) + 5, "pred_boxes": fractions},
            "detr-sigmoid": {"pred_boxes": fractions, "logits": np.log(chances / (1 - chances))},
            "yolov5": {"output": table(centres, sizes, scores, one_hot)},
            "yolov8": {"output": table(centres, sizes, one_hot * scores).transpose(0, 2, 1)},
            "yolov8 in fractions": {"output": table(centres / CANVAS, sizes / CANVAS, one_hot * scores)},
            "yolox": {"output": table(centres / strides - cells[:, :2], np.log(sizes / strides), scores, one_hot)},
            "rows": {"output": table(corners, scores, classes)},
            "separate": {"labels": self.classes, "scores": self.scores, "boxes": corners},
            "separate with dets": {"dets": table(corners, scores), "labels": self.classes},
            "separate before NMS": {"boxes": corners, "scores": (one_hot * scores).transpose(0, 2, 1)},
            "separate with a count": {"num_dets": np.full((len(SIZES), 1), ROWS), "det_boxes": padded(corners)}
            | {"det_scores": padded(self.scores), "det_classes": padded(self.classes)},
        }
        return layouts[layout]


def pycocotools_figures(labels: Any, results: list[Any]) -> Any:
    truth = COCO()
    truth.dataset = json.loads(json.dumps(labels))
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert all(0.05 < figure < 0.99 for figure in evaluation.stats[:6])
    return pytest.approx(list(evaluation.stats[:6]), abs=1e-6)


def figures(*arguments: str | Path) -> list[float]:
    row = report(*arguments)["models"][0]
    return [row[key] for key in FIGURES]


@pytest.fixture(scope="module")
def scene(tmp_path_factory: pytest.TempPathFactory) -> Scene:
    return Scene(tmp_path_factory.mktemp("scene"))


@pytest.mark.parametrize(
    "layout",
    [
        "yolov5",
        "yolov8",
        "yolov8 in fractions",
        "yolox",
        "rows",
        "separate",
        "separate with dets",
        "separate before NMS",
        "separate with a count",
        "detr",
        "detr with COCO's ids",
        "detr-sigmoid",
    ],
)
def test_map_equals_pycocotools(scene: Scene, tmp_path: Path, layout: str) -> None:
    model = lookup_model(tmp_path / "model.onnx", **scene.outputs(layout))
    found = report(model, *scene.data, "--labels", scene.labels, "--nms-iou", "1")
    assert found["layout"] == layout.split()[0]
    assert [found["models"][0][key] for key in FIGURES] == pycocotools_figures(scene.coco, scene.results)


def test_nms_and_the_written_detections(scene: Scene, tmp_path: Path) -> None:
    model = lookup_model(tmp_path / "model.onnx", **scene.outputs("yolov5"))
    found = figures(
        model, *scene.data, "--labels", scene.labels, "--nms-iou", "0.5", "--detections", tmp_path / "out.json"
    )
    kept: list[Any] = []
    for one in sorted(scene.results, key=lambda one: -one["score"]):
        rivals = [k["bbox"] for k in kept if (k["image_id"], k["category_id"]) == (one["image_id"], one["category_id"])]
        if not rivals or mask.iou([one["bbox"]], rivals, [0] * len(rivals)).max() <= 0.5:
            kept.append(one)
    written = json.loads((tmp_path / "out.json").read_text())
    assert len(written) == len(kept) < len(scene.results)
    assert found == pycocotools_figures(scene.coco, kept)
    assert found == pycocotools_figures(scene.coco, written)
    assert scene.labels.name in refusal(model, *scene.data, "--labels", scene.labels, "--detections", scene.labels)


def test_yolo_labels_are_found_beside_the_pictures(tmp_path: Path) -> None:
    scene = Scene(tmp_path)
    (tmp_path / "labels").mkdir()
    for note in scene.coco["annotations"]:
        (x, y, w, h), level = note["bbox"], 50 - note["image_id"]
        note |= {"area": w * h, "iscrowd": 0}
        numbers = [x + w / 2, y + h / 2, w, h] if note["id"] % 2 else [x, y, x + w, y, x, y + h]
        fractions = (np.reshape(numbers, (-1, 2)) / SIZES[level][::-1]).ravel()
        with (tmp_path / f"labels/{level}.txt").open("a") as file:
            print(list(CATEGORIES).index(note["category_id"]), *fractions, file=file, end="\r\n")
    for item in [*scene.coco["annotations"], *scene.results]:
        item["image_id"] = 50 - item["image_id"]
    for image in scene.coco["images"]:
        image["id"] = 50 - image["id"]
    model = lookup_model(tmp_path / "model.onnx", **scene.outputs("rows"))
    assert figures(model, *scene.data) == pycocotools_figures(scene.coco, scene.results)
    (tmp_path / "labels/0.txt").write_text("\n0 100 120 30 40\n")
    assert "0.txt, line 2" in refusal(model, *scene.data)


def test_ids_may_be_strings(scene: Scene, tmp_path: Path) -> None:
    coco = scene.coco | {"images": [image | {"id": str(image["id"])} for image in scene.coco["images"]]}
    coco["annotations"] = [
        note | {"image_id": [str, int, float][i % 3](note["image_id"]), "category_id": str(note["category_id"])}
        for i, note in enumerate(scene.coco["annotations"])
    ]
    coco["images"].reverse()
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    model = lookup_model(tmp_path / "model.onnx", **scene.outputs("rows"))
    found = figures(model, *scene.data, "--labels", tmp_path / "labels.json", "--detections", tmp_path / "out.json")
    assert found == pycocotools_figures(scene.coco, scene.results)
    written = json.loads((tmp_path / "out.json").read_text())
    assert {one["image_id"] for one in written} == {image["id"] for image in coco["images"]}


def test_keypoints_are_not_taken_for_a_polygon(tmp_path: Path) -> None:
    model = lookup_model(tmp_path / "model.onnx", output=np.array([[[16, 24, 48, 40, 0.9, 0]]]))
    save_picture(tmp_path / "data/a.bmp", 0)
    arguments = [model, "--data", tmp_path / "data", "--preprocess", "yolo"]
    for keypoints in (".4 .4 2 .6 .6 1 0 0 0", ".4 .4 1 .6 .6 1"):
        (tmp_path / "data/a.txt").write_text(f"0 .5 .5 .5 .25 {keypoints}")
        assert figures(*arguments)[0] == 1
    (tmp_path / "data/a.txt").write_text("0 .5 .5 .5 .25 .4 .4 .6 .6")
    assert "--points" in refusal(*arguments)
    assert [figures(*arguments, "--points", kind)[0] for kind in ("keypoints", "polygon")] == [1, 0]


def test_categories_by_name(scene: Scene, tmp_path: Path) -> None:
    model = lookup_model(tmp_path / "model.onnx", 1, **scene.outputs("separate") | {"labels": 3 - scene.classes})
    arguments = [model, *scene.data, "--labels", scene.labels]
    assert "--classes" in refusal(*arguments)
    (tmp_path / "names.txt").write_text("background\ndog\ntraffic light\ncat\n")
    assert figures(*arguments, "--classes", tmp_path / "names.txt") == pycocotools_figures(scene.coco, scene.results)


def test_detectors_agree_without_labels(scene: Scene, tmp_path: Path) -> None:
    output = scene.outputs("yolov5")["output"]
    model = lookup_model(tmp_path / "model.onnx", output=output)
    moved = lookup_model(tmp_path / "moved.onnx", output=output + np.eye(8)[0])
    _, same, other = report(model, model, moved, *scene.data)["models"]
    assert (same["map_agreement"], same["largest_difference/output"]) == (1, 0)
    assert 0.1 < other["map_agreement"] < 0.9 and other["largest_difference/output"] == pytest.approx(1, abs=1e-4)


def test_a_detector_with_many_boxes_some_in_the_padding_agrees_with_itself(scene: Scene, tmp_path: Path) -> None:
    random = np.random.default_rng(3)
    corners = np.sort(random.random((len(SIZES), 150, 2, 2)) * CANVAS, axis=2).reshape(-1, 150, 4)
    model = lookup_model(tmp_path / "model.onnx", boxes=corners, scores=random.uniform(0.3, 1, corners.shape[:2]))
    assert report(model, model, *scene.data)["models"][1]["map_agreement"] == 1


def test_mistakes_with_box_labels(scene: Scene, tmp_path: Path) -> None:
    model = lookup_model(tmp_path / "model.onnx", **scene.outputs("yolov5"))
    labels = tmp_path / "labels.json"

    def refused(content: Any) -> str:
        labels.write_text(json.dumps(content))
        return refusal(model, *scene.data, "--labels", labels)

    assert "does not hold COCO labels" in refused(scene.results)
    assert "names none of the 6 files" in refused(scene.coco | {"images": []})
    notes = scene.coco["annotations"]
    assert "3 classes, but the labels have 1" in refused(scene.coco | {"categories": [{"id": 3}], "annotations": []})
    assert "category_id 0" in refused(scene.coco | {"annotations": [*notes, notes[0] | {"category_id": 0}]})
    assert 'such as "049"' in refused(scene.coco | {"annotations": [notes[0] | {"image_id": "049"}]})
    assert "two images" in refused(scene.coco | {"images": scene.coco["images"] * 2})
    assert "labelled at 9x400" in refused(
        scene.coco | {"images": [scene.coco["images"][0] | {"height": 9}], "annotations": []}
    )
    logits = lookup_model(tmp_path / "logits.onnx", output=scene.outputs("yolov5")["output"] - 5)
    assert "no boxes are found" in refusal(logits, *scene.data, "--labels", scene.labels)


def test_a_pixel_mask_beside_the_picture_is_all_ones(tmp_path: Path) -> None:
    graph = """(float[n, 3, h, w] pixel_values, int64[n, h, w] pixel_mask) => (int64[n] count) {
        count = ReduceSum <keepdims = 0> (pixel_mask, axes) }"""
    save_picture(tmp_path / "a.png", 0, (5, 7))
    model = small_models.parse(graph, axes=np.array([1, 2]))
    assert tensorkiln.evaluate(model, tmp_path, preprocess="unit", metric=lambda y, file: y["count"]).metric == 35


def mask_figures(found: Any, masks: Any) -> Any:
    found, masks = found[masks != 255], masks[masks != 255]
    overlaps = [((found == k) & (masks == k)).sum() / ((found == k) | (masks == k)).sum() for k in {*found, *masks}]
    return pytest.approx([np.mean(overlaps), (found == masks).mean()])


@pytest.mark.parametrize("form", ["grey", "palette", "npy"])
def test_mean_iou_of_scores_that_are_resized_to_the_masks(tmp_path: Path, form: str) -> None:
    random = np.random.default_rng(0)
    scores = random.standard_normal((3, 5, 8, 8), np.float32)
    masks = random.choice(np.array([0, 1, 2, 3, 255], np.uint8), (3, 16, 32))
    (tmp_path / "masks").mkdir()
    for level, classes in enumerate(masks):
        save_picture(tmp_path / f"images/{level}.png", level, (16, 32))
        picture = Image.fromarray(classes)
        if form == "palette":
            picture.putpalette([part for index in range(256) for part in (255 - index, 7, index)])
        np.save(tmp_path / f"masks/{level}", classes) if form == "npy" else picture.save(
            tmp_path / f"masks/{level}.png"
        )
    model = lookup_model(tmp_path / "model.onnx", scores=scores)
    # The letterbox leaves the picture in the middle half of the rows.
    planes = [[Image.fromarray(plane).resize((32, 32), Image.Resampling.BILINEAR) for plane in one] for one in scores]
    data = ["--data", tmp_path / "images", *config(tmp_path, "letterbox: true")]
    row = report(model, *data, "--labels", tmp_path / "masks")["models"][0]
    assert [row["miou"], row["pixel_accuracy"]] == mask_figures(np.array(planes).argmax(1)[:, 8:24], masks)


def test_mean_iou_of_each_kind_of_output() -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((4, 3, 6, 10), np.float32)
    masks = random.integers(0, 3, (4, 6, 10))
    for kind, nodes, found, truth in [
        ("float", "y = Transpose <perm = [0, 2, 3, 1]> (x)", x.argmax(1), masks),
        ("int64", "y = ArgMax <axis = 1, keepdims = 0> (x)", x.argmax(1), masks),
        ("float", "m = ReduceMean(x, one)  y = Sigmoid(m)", x.mean(1) > 0, masks > 0),
    ]:
        graph = f"(float[n, 3, 6, 10] x) => ({kind} y) {{ {nodes} }}"
        model = tensorkiln.compile(small_models.parse(graph, one=np.array([1])))
        for arguments in [(x, truth), ([(x[:3], truth[:3]), (x[3], truth[3])],)]:
            result = tensorkiln.evaluate(model, *arguments)
            assert [result.miou, result.pixel_accuracy] == mask_figures(found, truth)
    for count, message in [(3, "more samples than masks"), (5, "more masks than samples")]:
        with pytest.raises(tensorkiln.Error, match=message):
            tensorkiln.evaluate(model, x, np.zeros((count, 6, 10), int))
