"""One small classifier of 28 × 28 images, built four ways: energy-profile examples/networks.py:binary"""

import torch
from torch import nn

from energy_profiler.nn import Adder2d


def _sign(x):
    return x + (x.sign() - x).detach()


class BinaryConv2d(nn.Conv2d):
    def forward(self, x):
        return nn.functional.conv2d(_sign(x), _sign(self.weight), stride=self.stride)


class Network(nn.Module):
    """The first and last layers always multiply. ``conv`` is the class of the layer between them."""

    input_shape = (1, 1, 28, 28)

    def __init__(self, conv=nn.Conv2d, activation=nn.ReLU):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 16, 3, bias=False), nn.BatchNorm2d(16), activation())
        self.body = nn.Sequential(conv(16, 32, 3, stride=2, bias=False), nn.BatchNorm2d(32), activation())
        self.head = nn.Linear(32, 10)

    def forward(self, image):
        return self.head(self.body(self.stem(image)).mean((2, 3)))


class Spiking(Network):
    """Leaky integrate-and-fire neurons, driven by the same image for four steps."""

    def __init__(self):
        super().__init__(activation=nn.Identity)

    def forward(self, image, steps=4):
        current, first, second, count = self.stem(image), 0, 0, 0
        for _ in range(steps):
            spikes, first = self.fire(first, current)
            spikes, second = self.fire(second, self.body(spikes))
            count = count + spikes
        return self.head(count.mean((2, 3)))

    def fire(self, potential, current):
        potential = 0.5 * potential + current
        spikes = (potential > 1).to(torch.float32)
        return spikes, potential - spikes


def cnn():
    return Network()


def binary():
    return Network(BinaryConv2d, nn.Hardtanh)


def spiking():
    return Spiking()


def adder():
    return Network(Adder2d)
