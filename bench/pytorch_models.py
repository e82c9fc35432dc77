"""The models of bench/race_pytorch.py, with seeded random weights. They need torchvision, timm and transformers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim


@dataclass(frozen=True)
class Subject:
    module: nn.Module
    #: The first is exported with and timed. All are checked.
    inputs: list[tuple[Tensor, ...]]
    dynamic_shapes: Any = None


def _block(inputs: int, outputs: int, taps: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class UNet(nn.Module):
    """With unpadded convolutions, as first published, so that each skip is cropped to a computed size."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3), nn.ReLU(), nn.Conv2d(outputs, outputs, 3), nn.ReLU())

        self.down = nn.ModuleList(map(twice, (1, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(twice(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for layer in self.down:
            skips.append(layer(nn.functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, layer in zip(self.grow, self.up, strict=True):
            x, skip = grow(x), skips.pop()
            top, left = (skip.shape[2] - x.shape[2]) // 2, (skip.shape[3] - x.shape[3]) // 2
            x = layer(torch.cat([skip[:, :, top : top + x.shape[2], left : left + x.shape[3]], x], 1))
        return self.head(x)


class CrossStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.main, self.side, self.join = _block(inputs, half, 1), _block(inputs, half, 1), _block(outputs, outputs, 1)
        self.residuals = nn.ModuleList(nn.Sequential(_block(half, half, 1), _block(half, half)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        y = self.main(x)
        for residual in self.residuals:
            y = y + residual(y)
        return self.join(torch.cat([y, self.side(x)], 1))


class Yolo(nn.Module):
    """Of the shape of YOLOv5n, with its boxes decoded on a grid."""

    def __init__(self, classes: int = 80) -> None:
        super().__init__()
        self.stem = nn.Sequential(_block(3, 16, 3, 2), _block(16, 32, 3, 2), CrossStage(32, 32))
        self.stages = nn.ModuleList(
            nn.Sequential(_block(width // 2, width, 3, 2), CrossStage(width, width, depth))
            for width, depth in [(64, 2), (128, 3), (256, 1)]
        )
        self.pooled = _block(3 * 256, 256, 1)
        self.merges = nn.ModuleList(CrossStage(3 * width, width) for width in (64, 128))
        self.heads = nn.ModuleList(nn.Conv2d(width, 3 * (5 + classes), 1) for width in (64, 128, 256))
        self.register_buffer("anchors", 10 + 100 * torch.rand(3, 3, 1, 1, 2))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        maps = [x := stage(x) for stage in self.stages]
        maps[2] = self.pooled(torch.cat([x, *(nn.functional.max_pool2d(x, n, 1, n // 2) for n in (5, 9))], 1))
        for level in (1, 0):
            grown = nn.functional.interpolate(maps[level + 1], scale_factor=2)
            maps[level] = self.merges[level](torch.cat([grown, maps[level]], 1))
        boxes = []
        for level, (head, features) in enumerate(zip(self.heads, maps, strict=True)):
            batch, _, rows, columns = features.shape
            cells = head(features).view(batch, 3, -1, rows, columns).permute(0, 1, 3, 4, 2).sigmoid()
            grid = torch.stack(torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy"), -1)
            centres = (cells[..., :2] * 2 - 0.5 + grid) * (8 << level)
            sizes = (cells[..., 2:4] * 2) ** 2 * self.anchors[level]
            boxes.append(torch.cat([centres, sizes, cells[..., 4:]], -1).flatten(1, 3))
        return torch.cat(boxes, 1)


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


def _image_model(module: nn.Module, channels: int = 3, side: int = 224) -> Subject:
    # With the default statistics, a deep network's result would hardly depend on its input.
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None
    if norms:
        module.train()(torch.randn(2, channels, side, side))
    return Subject(module.eval(), [(torch.randn(1, channels, side, side),)])


def _text_model(model: nn.Module) -> Subject:
    def tokens(length: int, padding: int) -> tuple[Tensor, ...]:
        return torch.randint(1000, (1, length)), (torch.arange(length) < length - padding).long()[None]

    axes = {1: Dim("length", max=512)}
    return Subject(FirstOutput(model).eval(), [tokens(128, 0), tokens(37, 5), tokens(1, 0)], (axes, axes))


def _torchvision(name: str) -> Subject:
    import torchvision

    return _image_model(torchvision.models.get_model(name))


def _timm(name: str) -> Subject:
    import timm

    return _image_model(timm.create_model(name))


def _bert() -> Subject:
    from transformers import BertConfig, BertModel

    return _text_model(BertModel(BertConfig(), add_pooling_layer=False))


def _smollm2() -> Subject:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=49152, hidden_size=576, intermediate_size=1536, num_hidden_layers=30, num_attention_heads=9,
        num_key_value_heads=3, rms_norm_eps=1e-5, rope_theta=1e5, tie_word_embeddings=True, use_cache=False,
    )  # fmt: skip
    return _text_model(LlamaForCausalLM(config))


MODELS: dict[str, Callable[[], Subject]] = {
    "resnet18": lambda: _torchvision("resnet18"),
    "mobilenet_v3": lambda: _torchvision("mobilenet_v3_large"),
    "vit": lambda: _timm("vit_small_patch16_224"),
    "swin": lambda: _timm("swin_tiny_patch4_window7_224"),
    "unet": lambda: _image_model(UNet(), 1, 252),
    "yolo": lambda: _image_model(Yolo(), 3, 416),
    "bert": _bert,
    "smollm2": _smollm2,
}


def build(name: str) -> Subject:
    torch.manual_seed(0)
    with torch.no_grad():
        return MODELS[name]()
