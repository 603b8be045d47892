"""PyTorch twins of the MLPerf Tiny models, which were written in Keras. ``padding=1`` is how PyTorch users pad."""

from torch import nn


def _block(inputs, outputs, kernel, stride=1, padding=0, groups=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _separable(inputs, outputs, stride):
    return nn.Sequential(_block(inputs, inputs, 3, stride, 1, inputs), _block(inputs, outputs, 1))


def _head(pool, channels, classes):
    return nn.AvgPool2d(pool), nn.Flatten(), nn.Linear(channels, classes), nn.Softmax(-1)


class _Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        last = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.body = nn.Sequential(_block(inputs, outputs, 3, stride, 1), last, nn.BatchNorm2d(outputs))
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.body(x) + self.shortcut(x)).relu()


def twins():
    """Each with its input's shape, by the name of its file."""
    keywords = _block(1, 64, (10, 4), 2, (5, 1)), *(_separable(64, 64, 1) for _ in range(4)), *_head((25, 5), 64, 12)
    blocks = _Residual(16, 16, 1), _Residual(16, 32, 2), _Residual(32, 64, 2)
    widths = [8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]
    mobile = map(_separable, widths, widths[1:], [1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1])
    return {
        "kws_ref_model": (nn.Sequential(*keywords), (1, 1, 49, 10)),
        "pretrainedResnet_quant": (nn.Sequential(_block(3, 16, 3, 1, 1), *blocks, *_head(8, 64, 10)), (1, 3, 32, 32)),
        "vww_96_int8": (nn.Sequential(_block(3, 8, 3, 2, 1), *mobile, *_head(3, 256, 2)), (1, 3, 96, 96)),
    }
