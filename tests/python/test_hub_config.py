"""A hub's preprocessor_config.json as a config. The sizes here are what transformers 4.57 gives for these files."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tensorkiln
from test_frame_input import assert_within_a_level, build, identity, noise, resized

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
RESNET = {
    "feature_extractor_type": "ConvNextFeatureExtractor",
    "crop_pct": 0.875,
    "resample": 3,
    "size": 224,
} | IMAGENET
VIT = {"do_normalize": True, "do_resize": True, "size": 224} | HALVES
DINO = IMAGENET | {
    "image_processor_type": "BitImageProcessor",
    "crop_size": {"height": 224, "width": 224},
    "do_center_crop": True,
    "do_convert_rgb": True,
    "resample": 3,
    "rescale_factor": 0.00392156862745098,
    "size": {"shortest_edge": 256},
}
DETR = IMAGENET | {
    "image_processor_type": "DetrImageProcessor",
    "format": "coco_detection",
    "size": {"shortest_edge": 800, "longest_edge": 1333},
}
OPEN = "float[n, 3, h, w]"


@pytest.mark.parametrize(
    ("config", "method", "crop", "sizes"),
    [
        (RESNET, "bicubic", 224, {(300, 451): (256, 384), (97, 50): (496, 256)}),
        (RESNET | {"size": 384}, "bicubic", None, {(300, 451): (384, 384)}),
        (VIT, "bilinear", None, {(300, 451): (224, 224)}),
        (DINO, "bicubic", 224, {(300, 452): (256, 385)}),
        (DETR, "bilinear", None, {(480, 640): (800, 1066), (1080, 1920): (750, 1333), (500, 101): (1333, 269)}),
        (DETR | {"size": 80, "max_size": 100}, "bilinear", None, {(30, 90): (33, 100), (90, 80): (90, 80)}),
    ],
)
def test_what_transformers_computes(tmp_path: Path, config: Any, method: str, crop: int | None, sizes: Any) -> None:
    model = build(tmp_path, identity(OPEN), json.dumps(config, indent=2))
    for original, (height, width) in sizes.items():
        frame = noise(original)
        want = np.asarray(resized(frame, height, width, method))
        if crop:
            want = want[(height - crop) // 2 :, (width - crop) // 2 :][:crop, :crop]
        got = model.run({"x": frame})["y"][0].transpose(1, 2, 0)
        assert_within_a_level(np.rint((got * config["image_std"] + config["image_mean"]) * 255), want)


def test_steps_turned_off_and_a_cameras_keys(tmp_path: Path) -> None:
    config = DINO | dict.fromkeys(["do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_flip"], False)
    model = build(tmp_path, identity(OPEN), json.dumps(config | {"frame": "bgr", "pad_size": None}))
    frame = noise((5, 7))
    np.testing.assert_array_equal(model.run({"x": frame})["y"][0], frame.transpose(2, 0, 1)[::-1])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (DINO | {"do_flip_channel_order": True}, "`do_flip_channel_order` is not implemented"),
        (DETR | {"pad_size": {"height": 900, "width": 900}}, "`pad_size` is not implemented"),
        (DETR | {"size": {"max_height": 900, "max_width": 900}}, "`size` has `max_height`"),
        (DINO | {"size": {"shortest_edge": 256, "longest_edge": 300}}, "form of `size`"),
        (DINO | {"crop_size": 300}, "`crop_size`"),
        (DINO | {"resample": 1}, '`resample` is "1"'),
        (DINO | {"image_std": [1, 0, 1]}, "`image_std`"),
        (VIT | {"do_center_crop": True, "crop_size": 200}, "(?s)`do_center_crop`.*image_processor_type"),
        ({"feature_extractor_type": "WhisperFeatureExtractor", "mel_filters": [[0] * 99]}, "WhisperFeatureExtractor"),
        (DETR, "size follows the frame's"),
    ],
)
def test_what_is_not_implemented_is_named(tmp_path: Path, config: Any, message: str) -> None:
    with pytest.raises(tensorkiln.Error, match=message):
        build(tmp_path, identity("float[1, 3, 224, 224]"), json.dumps(config))
