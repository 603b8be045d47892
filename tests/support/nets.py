"""Small models written inline."""

import torch
from torch import nn

import energy_profiler as ep


class Net(nn.Module):
    """Runs ``function(self, *args)``. Tensors among the parts become parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if torch.is_tensor(part) else part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def counted(model, inputs=None, **options):
    """The totals of a model that must have nothing uncounted."""
    report = ep.profile(model, inputs, **options)
    assert report.uncounted == []
    return report.totals


def operations(totals):
    return totals.mul, totals.add, totals.compare, totals.special


def rows(report):
    return {layer.name: layer for layer in report.layers}
