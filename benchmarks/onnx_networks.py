"""One PyTorch network of each family, at its published size or small enough to be a test."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


def same_padding(kernel: int | tuple[int, int]) -> tuple[int, int]:
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    return height // 2, width // 2


def unit(
    inputs: int,
    outputs: int,
    kernel: int = 1,
    stride: int = 1,
    groups: int = 1,
    activation: Callable[[], nn.Module] = nn.ReLU,
) -> nn.Sequential:
    padding = same_padding(kernel)
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


def classifier(channels: int, small: bool) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10 if small else 1000)]


class Sum(nn.ModuleList):
    def __init__(self, *branches: nn.Module) -> None:
        super().__init__(branches)

    def forward(self, x: Tensor) -> Tensor:
        return self[0](x) + self[1](x)


class Join(Sum):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


def resnet(small: bool, groups: int = 1) -> nn.Module:
    """ResNet-50, or with groups ResNeXt-50."""
    channels = base = 4 if small else 64
    layers: list[nn.Module] = [unit(3, base, 7, 2), nn.MaxPool2d(3, 2, 1)]
    for stage, blocks in enumerate((2, 1) if small else (3, 4, 6, 3)):
        inner, outputs = (base << stage) * min(groups, 2), 4 * base << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            main = nn.Sequential(
                unit(channels, inner),
                unit(inner, inner, 3, stride, groups),
                unit(inner, outputs, activation=nn.Identity),
            )
            short = nn.Identity() if block else unit(channels, outputs, 1, stride, 1, nn.Identity)
            layers += [Sum(main, short), nn.ReLU()]
            channels = outputs
    return nn.Sequential(*layers, *classifier(channels, small))


def densenet(small: bool) -> nn.Module:
    def activated(channels: int) -> list[nn.Module]:
        return [nn.BatchNorm2d(channels), nn.ReLU()]

    growth = 4 if small else 32
    channels = 2 * growth
    layers: list[nn.Module] = [unit(3, channels, 7, 2), nn.MaxPool2d(3, 2, 1)]
    for stage, count in enumerate((2, 2) if small else (6, 12, 24, 16)):
        if stage:
            narrow = nn.Conv2d(channels, channels // 2, 1, bias=False)
            layers += [*activated(channels), narrow, nn.AvgPool2d(2)]
            channels //= 2
        for _ in range(count):
            grow = nn.Conv2d(4 * growth, growth, 3, padding=1, bias=False)
            new = nn.Sequential(*activated(channels), unit(channels, 4 * growth), grow)
            layers.append(Join(nn.Identity(), new))
            channels += growth
    return nn.Sequential(*layers, *activated(channels), *classifier(channels, small))


def inception(small: bool) -> nn.Module:
    """Inception-v3. The small one has a block of each kind, a 32nd as wide."""

    def scaled(channels: int) -> int:
        return max(channels // 32, 3) if small else channels

    def chain(*steps: tuple[Any, ...]) -> nn.Sequential:
        """Each step is (channels, kernel), and then a stride if it is not padded."""
        layers: list[nn.Module] = []
        for channels, kernel, *stride in steps:
            width, padding = scaled(channels), 0 if stride else same_padding(kernel)
            convolution = nn.LazyConv2d(width, kernel, *stride, padding=padding, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
        return nn.Sequential(*layers)

    def pooled(channels: int) -> nn.Module:
        return nn.Sequential(nn.AvgPool2d(3, 1, 1), chain((channels, 1)))

    def fork() -> nn.Module:
        return Join(chain((384, (1, 3))), chain((384, (3, 1))))

    row, column = (1, 7), (7, 1)
    layers = [chain((32, 3, 2), (32, 3, 1), (64, 3)), nn.MaxPool2d(3, 2)]
    layers += [chain((80, 1), (192, 3, 1)), nn.MaxPool2d(3, 2)]
    for width in (32,) if small else (32, 64, 64):
        deep = chain((64, 1), (96, 3), (96, 3))
        layers.append(Join(chain((64, 1)), chain((48, 1), (64, 5)), deep, pooled(width)))
    layers.append(Join(chain((384, 3, 2)), chain((64, 1), (96, 3), (96, 3, 2)), nn.MaxPool2d(3, 2)))
    for width in (128,) if small else (128, 160, 160, 192):
        once = chain((width, 1), (width, row), (192, column))
        twice = chain((width, 1), (width, column), (width, row), (width, column), (192, row))
        layers.append(Join(chain((192, 1)), once, twice, pooled(192)))
    deep = chain((192, 1), (192, row), (192, column), (192, 3, 2))
    layers.append(Join(chain((192, 1), (320, 3, 2)), deep, nn.MaxPool2d(3, 2)))
    for _ in range(1 if small else 2):
        forks = chain((384, 1)).append(fork()), chain((448, 1), (384, 3)).append(fork())
        layers.append(Join(chain((320, 1)), *forks, pooled(192)))
    return nn.Sequential(*layers, *classifier(scaled(2048), small))


def mobilenet(small: bool) -> nn.Module:
    """MobileNetV2. A stage is (expansion, channels, blocks, stride)."""
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    stages = [(1, 4, 1, 1), (3, 6, 2, 2)] if small else [*stages, (6, 160, 3, 2), (6, 320, 1, 1)]
    channels, last = (8, 24) if small else (32, 1280)
    layers: list[nn.Module] = [unit(3, channels, 3, 2, activation=nn.ReLU6)]
    for expansion, outputs, blocks, stride in stages:
        for block in range(blocks):
            inner = channels * expansion
            main = nn.Sequential(
                unit(channels, inner, activation=nn.ReLU6) if expansion > 1 else nn.Identity(),
                unit(inner, inner, 3, 1 if block else stride, inner, nn.ReLU6),
                unit(inner, outputs, activation=nn.Identity),
            )
            layers.append(Sum(main, nn.Identity()) if block else main)
            channels = outputs
    layers.append(unit(channels, last, activation=nn.ReLU6))
    return nn.Sequential(*layers, *classifier(last, small))


def vgg(small: bool) -> nn.Module:
    """VGG-16."""
    stages = [(4, 2), (8, 2)] if small else [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]
    hidden, classes = (8, 10) if small else (4096, 1000)
    layers: list[nn.Module] = []
    for channels, count in stages:
        for _ in range(count):
            layers += [nn.LazyConv2d(channels, 3, padding=1), nn.ReLU()]
        layers.append(nn.MaxPool2d(2))
    layers.append(nn.Flatten())
    for _ in range(2):
        layers += [nn.LazyLinear(hidden), nn.ReLU(), nn.Dropout()]
    return nn.Sequential(*layers, nn.Linear(hidden, classes))


def unet(small: bool) -> nn.Module:
    """U-Net. The small one enlarges once by interpolation, as many variants do."""

    def twice(inputs: int, outputs: int) -> list[nn.Module]:
        return [unit(inputs, outputs, 3), unit(outputs, outputs, 3)]

    widths = [4, 6, 8] if small else [64, 128, 256, 512, 1024]
    inner = twice(widths[-2], widths[-1])
    for level in reversed(range(len(widths) - 1)):
        width, deeper = widths[level], widths[level + 1]
        up: nn.Module = nn.ConvTranspose2d(deeper, width, 2, 2)
        if small and level:
            bilinear = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
            up = nn.Sequential(bilinear, unit(deeper, width))
        detour = Join(nn.Identity(), nn.Sequential(nn.MaxPool2d(2), *inner, up))
        inner = [*twice(widths[level - 1] if level else 3, width), detour, *twice(2 * width, width)]
    return nn.Sequential(*inner, nn.Conv2d(widths[0], 2, 1))


class WordModel(nn.Module):
    """The language model of PyTorch's examples, on (steps, batch) tokens."""

    def __init__(self, cell: type[nn.RNNBase], small: bool) -> None:
        super().__init__()
        words, width = (50, 12) if small else (33278, 200)
        self.encoder = nn.Embedding(words, width)
        self.rnn = cell(width, width, num_layers=2)
        self.decoder = nn.Linear(width, words)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.decoder(self.rnn(self.encoder(tokens))[0]).log_softmax(-1)


class Dlrm(nn.Module):
    """13 dense features and one category for each table, with all pairs' dot products."""

    def __init__(self, small: bool) -> None:
        super().__init__()
        tables, rows, width = (3, 50, 4) if small else (26, 10_000, 64)
        self.tables = nn.ModuleList(nn.Embedding(rows, width) for _ in range(tables))
        self.bottom = self.perceptron((8, width) if small else (512, 256, width))
        self.top = self.perceptron((8,) if small else (512, 512, 256)).append(nn.LazyLinear(1))
        self.pairs = torch.tril_indices(tables + 1, tables + 1, -1).tolist()

    @staticmethod
    def perceptron(widths: Sequence[int]) -> nn.Sequential:
        return nn.Sequential(*(m for width in widths for m in (nn.LazyLinear(width), nn.ReLU())))

    def forward(self, dense: Tensor, categories: Tensor) -> Tensor:
        own = self.bottom(dense)
        looked_up = (table(categories[:, at]) for at, table in enumerate(self.tables))
        features = torch.stack([own, *looked_up], 1)
        rows, columns = self.pairs
        products = (features @ features.transpose(1, 2) / own.shape[1])[:, rows, columns]
        return self.top(torch.cat([own, products], 1)).sigmoid()


class FirstOutput(nn.Module):
    """A model of the transformers package, on positional inputs."""

    def __init__(self, model: nn.Module, **settings: object) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    def forward(self, data: Tensor, mask: Tensor | None = None) -> Tensor:
        masks = {} if mask is None else {"attention_mask": mask}
        return self.model(data, **masks, **self.settings)[0]


class WithCache(nn.Module):
    """A language model of the transformers package, with each layer's keys and values in turn."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> list[Tensor]:
        from transformers import DynamicCache

        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(ids, mask, positions, cache).logits
        return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]


def published_resnet() -> nn.Module:
    from transformers import ResNetForImageClassification

    return FirstOutput(ResNetForImageClassification.from_pretrained("microsoft/resnet-50"))


def bert(small: bool) -> nn.Module:
    from transformers import BertConfig, BertModel

    if not small:
        return FirstOutput(BertModel.from_pretrained("google-bert/bert-base-uncased"))
    sizes = {"hidden_size": 16, "intermediate_size": 24, "max_position_embeddings": 32}
    # ONNX does not say that the padding token's embedding gets no gradient, so there is none.
    config = BertConfig(
        vocab_size=50, pad_token_id=None, num_hidden_layers=2, num_attention_heads=2, **sizes
    )
    return FirstOutput(BertModel(config, add_pooling_layer=False))


def gpt2(small: bool) -> nn.Module:
    from transformers import GPT2Config, GPT2LMHeadModel

    if not small:
        model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    else:
        sizes = {"n_positions": 32, "n_embd": 12, "n_layer": 2, "n_head": 2}
        model = GPT2LMHeadModel(GPT2Config(vocab_size=50, bos_token_id=0, eos_token_id=0, **sizes))
    return FirstOutput(model, use_cache=False)


def randomized(model: nn.Module, inputs: Sequence[Tensor]) -> nn.Module:
    """`model` with weights like trained ones: all distinct, and no signal that dies out."""
    with torch.no_grad():
        model.eval()(*inputs)  # Lazy layers make their weights.
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1:
                nn.init.kaiming_normal_(parameter)
            else:
                parameter.normal_(0 if "bias" in name else 1, 0.1)
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 0.9
        model.train()(*inputs)
    return model.eval()
