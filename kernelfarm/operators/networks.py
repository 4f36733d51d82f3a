"""The ImageNet networks, as torchvision lays them out. MobileNet is version 1, from its paper."""

from collections.abc import Sequence

from kernelfarm.operators.graph import Graph, Layer
from kernelfarm.operators.launches import Pair

# Each residual block adds to its input, so at full strength the activations would double with every one.
_RESIDUAL_GAIN = 0.3


def resnet18(net: Graph) -> None:
    _resnet(net, (2, 2, 2, 2), bottleneck=False)


def resnet50(net: Graph) -> None:
    _resnet(net, (3, 4, 6, 3), bottleneck=True)


def _resnet(net: Graph, depths: Sequence[int], bottleneck: bool) -> None:
    x = net.pool("maxpool", "max_pool", net.conv("conv1", net.input, 64, 7, 2), 3, 2, padded=True)
    for stage, depth in enumerate(depths):
        width = 64 << stage
        channels = 4 * width if bottleneck else width
        for block in range(depth):
            name, stride, skip = f"layer{stage + 1}_{block}", 2 if stage and not block else 1, x
            if (stride, x.channels) != (1, channels):
                skip = net.conv(f"{name}_downsample", x, channels, 1, stride, relu=False)
            if bottleneck:
                x = net.conv(f"{name}_conv2", net.conv(f"{name}_conv1", x, width, 1), width, 3, stride)
                x = net.conv(f"{name}_conv3", x, channels, 1, residual=skip, gain=_RESIDUAL_GAIN)
            else:
                x = net.conv(f"{name}_conv1", x, width, 3, stride)
                x = net.conv(f"{name}_conv2", x, channels, 3, residual=skip, gain=_RESIDUAL_GAIN)
    net.classify(x)


def mobilenet(net: Graph) -> None:
    x = net.conv("conv1", net.input, 32, 3, 2)
    blocks = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
    for number, (filters, stride) in enumerate(blocks, 1):
        x = net.conv(f"depthwise{number}", x, x.channels, 3, stride, groups=x.channels)
        x = net.conv(f"pointwise{number}", x, filters, 1)
    net.classify(x)


def vgg19(net: Graph) -> None:
    x = net.input
    for stage, (filters, depth) in enumerate([(64, 2), (128, 2), (256, 4), (512, 4), (512, 4)], 1):
        for number in range(1, depth + 1):
            x = net.conv(f"conv{stage}_{number}", x, filters, 3, normalised=False)
        x = net.pool(f"pool{stage}", "max_pool", x, 2, 2, padded=False)
    x = net.dense("fc7", net.dense("fc6", x, 4096, relu=True), 4096, relu=True)
    net.dense("fc8", x, 1000, relu=False)


def inception_v3(net: Graph) -> None:
    """Without the auxiliary classifier, which only training uses."""
    x = net.conv("conv1a", net.input, 32, 3, 2, padded=False)
    x = net.conv("conv2b", net.conv("conv2a", x, 32, 3, padded=False), 64, 3)
    x = net.conv("conv3b", net.pool("maxpool1", "max_pool", x, 3, 2, padded=False), 80, 1)
    x = net.pool("maxpool2", "max_pool", net.conv("conv4a", x, 192, 3, padded=False), 3, 2, padded=False)

    def chain(name: str, start: Layer, *convolutions: tuple[int, int | Pair]) -> Layer:
        for number, (filters, kernel) in enumerate(convolutions, 1):
            start = net.conv(f"{name}_{number}", start, filters, kernel)
        return start

    def mix(name: str, x: Layer, direct: int, branches: Sequence[Layer], pooled: int) -> Layer:
        average = net.pool(f"{name}_avgpool", "avg_pool", x, 3, 1, padded=True)
        ends = net.conv(f"{name}_1x1", x, direct, 1), net.conv(f"{name}_pool", average, pooled, 1)
        return net.concat(name, ends[0], *branches, ends[1])

    def halve(name: str, x: Layer, *branches: tuple[Layer, int]) -> Layer:
        ends = [net.conv(f"{name}_halve{at}", *branch, 3, 2, padded=False) for at, branch in enumerate(branches, 1)]
        return net.concat(name, *ends, net.pool(f"{name}_maxpool", "max_pool", x, 3, 2, padded=False))

    for name, pooled in (("mixed5b", 32), ("mixed5c", 64), ("mixed5d", 64)):
        branches = [chain(f"{name}_5x5", x, (48, 1), (64, 5)), chain(f"{name}_3x3dbl", x, (64, 1), (96, 3), (96, 3))]
        x = mix(name, x, 64, branches, pooled)
    x = halve("mixed6a", x, (x, 384), (chain("mixed6a_3x3dbl", x, (64, 1), (96, 3)), 96))
    wide, tall = (1, 7), (7, 1)
    for name, c in (("mixed6b", 128), ("mixed6c", 160), ("mixed6d", 160), ("mixed6e", 192)):
        single = chain(f"{name}_7x7", x, (c, 1), (c, wide), (192, tall))
        double = chain(f"{name}_7x7dbl", x, (c, 1), (c, tall), (c, wide), (c, tall), (192, wide))
        x = mix(name, x, 192, [single, double], 192)
    narrow, deep = chain("mixed7a_3x3", x, (192, 1)), chain("mixed7a_7x7x3", x, (192, 1), (192, wide), (192, tall))
    x = halve("mixed7a", x, (narrow, 320), (deep, 192))
    for name in ("mixed7b", "mixed7c"):
        stems = chain(f"{name}_3x3", x, (384, 1)), chain(f"{name}_3x3dbl", x, (448, 1), (384, 3))
        forks = [net.conv(f"{stem.name}_{h}x{w}", stem, 384, (h, w)) for stem in stems for h, w in ((1, 3), (3, 1))]
        x = mix(name, x, 320, forks, 192)
    net.classify(x)
