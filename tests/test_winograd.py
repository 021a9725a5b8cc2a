from contextlib import nullcontext
from functools import partial

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from esc_fastai.training.winograd import faster_convolutions, winograd_conv


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@given(st.integers(1, 9), st.integers(1, 40), st.integers(1, 40), st.integers(2, 6), st.integers(2, 6), st.booleans())
def test_outputs_and_gradients_equal_a_float64_convolution(maps, height, width, channels, outputs, is_channels_last):
    torch.manual_seed(0)
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    x, weight = (
        torch.randn(shape).contiguous(memory_format=layout).requires_grad_()
        for shape in [(maps, channels, height, width), (outputs, channels, 3, 3)]
    )
    pull = torch.randn(maps, outputs, height, width)
    found, expected = (
        [y, *torch.autograd.grad((y * pull).sum(), (x, weight))]
        for y in (winograd_conv(x, weight), nn.functional.conv2d(x.double(), weight.double(), padding=1))
    )
    assert max(map(error, found, expected)) < 1e-4


def test_a_resnet_gets_the_same_gradients_and_is_left_as_it_was():
    torch.manual_seed(0)
    net, x = timm.create_model("resnet10t", zero_init_last=False, act_layer="gelu"), torch.randn(8, 3, 64, 96)
    gradients = []
    for context in (nullcontext(), faster_convolutions(net)):
        with context:
            gradients.append(torch.autograd.grad(net(x).square().sum(), net.conv1[0].weight)[0])
    assert 0 < error(*gradients) < 1e-2
    assert not any("forward" in vars(layer) for layer in net.modules())


@pytest.mark.parametrize(
    "change",
    [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"bias": True}, {"padding_mode": "reflect"}],
    ids=str,
)
def test_other_convolutions_are_left_to_torch(change):
    layer, x = nn.Conv2d(64, 64, 3, **{"padding": 1, "bias": False} | change), torch.randn(4, 64, 12, 12)
    with faster_convolutions(layer):
        found = layer(x)
    assert found.equal(layer(x))


@pytest.mark.parametrize("mode", [torch.no_grad, partial(torch.autocast, "cpu", torch.bfloat16)])
def test_scoring_and_sixteen_bits_are_left_to_torch(mode):
    layer, x = nn.Conv2d(64, 64, 3, padding=1, bias=False), torch.randn(4, 64, 12, 12)
    with mode():
        expected = layer(x)
        with faster_convolutions(layer):
            assert layer(x).equal(expected)
