"""Classifiers for 1 × 28 × 28 inputs in various coding styles, only some of which can be stacked."""

import torch
from torch import nn
from torch.nn import functional as F


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 5)
        self.pool = nn.MaxPool2d(2)
        self.dense = nn.Linear(4 * 36, 10)

    def forward(self, x):
        x = F.max_pool2d(self.pool(F.relu(self.conv((x - 0.13) / 0.31))), 2)
        return F.log_softmax(self.dense(x.view(-1, 4 * 36)), dim=1)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding="same", groups=2), nn.GroupNorm(2, 4), nn.SiLU())
        self.head = nn.Linear(4, 10)
        self.unused = nn.Linear(2, 2)
        self.stem[0].weight.requires_grad = False

    def forward(self, x):
        x = self.stem(x)
        x = x + self.block(self.block(x))
        return self.head(F.avg_pool2d(x, x.size(3)).reshape(x.shape[0], -1))


def build_mlp():
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(784, 12),
        nn.BatchNorm1d(12),
        nn.Tanh(),
        nn.Linear(12, 12, bias=False),
        nn.LayerNorm(12),
        nn.GELU(),
        nn.Linear(12, 10),
    )


def build_dropout_network():
    return nn.Sequential(
        nn.Conv2d(1, 4, 7, 7), nn.Dropout2d(0.25), nn.Flatten(), nn.Linear(64, 20), nn.Dropout(0.5), nn.Linear(20, 10)
    )


class DataDependentBranch(Functional):
    def forward(self, x):
        return super().forward(x if x.mean() > 0 else -x)


class ChannelSoftmax(Functional):
    def forward(self, x):
        return self.dense(F.max_pool2d(torch.softmax(self.conv(x), 1), 4).flatten(1))


class BatchSizeDependent(Functional):
    def forward(self, x):
        return super().forward(x / x.size(0))


def build_hooked_network():
    model = Functional()
    model.conv.register_forward_hook(lambda layer, inputs, output: 2 * output)
    return model


def build_tied_weight_network():
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 10), nn.Linear(10, 10), nn.Linear(10, 10))
    model[3].weight = model[2].weight
    return model


class FrozenFeatures(Functional):
    def forward(self, x):
        with torch.no_grad():
            x = F.max_pool2d(self.conv(x), 4)
        return self.dense(x.flatten(1))


class AliasedTensor(Functional):
    def forward(self, x):
        x = alias = F.max_pool2d(self.conv(x), 4)
        x += 1
        return self.dense((x * alias).flatten(1))


class StochasticDepth(Functional):
    def forward(self, x):
        return super().forward(-x if self.training and torch.rand(()) < 0.01 else x)


class EvaluationDropout(Functional):
    def forward(self, x):
        return super().forward(F.dropout(x, 0.5))


class WithAuxiliaryOutput(Functional):
    def forward(self, x):
        return (super().forward(x), x) if self.training else super().forward(x)
