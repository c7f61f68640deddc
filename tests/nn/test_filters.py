"""Compares each optimized operation with the torch function that it replaces."""

import torch
from torch.nn import functional

from faceparts.nn import augment, filters, layers


def test_enlarge_is_bilinear_interpolation():
    maps = torch.rand(2, 3, 16, 16)
    for size in (16, 48, 64):
        expected = functional.interpolate(maps, size, mode="bilinear")
        torch.testing.assert_close(filters.resize_bilinear(maps, size), expected)


def test_warp_is_an_affine_grid():
    images = torch.rand(4, 3, 16, 16)
    warps = augment.sample_warps(images, 40, 0.3, 0.2, mirror=True)
    grid = functional.affine_grid(warps, list(images.shape), align_corners=False)
    expected = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    torch.testing.assert_close(augment.warp(images, warps), expected)


def test_batch_norm_takes_one_mean_over_all_columns():
    batch_norm = layers.build_conv_block(3, 24)[1]
    features = torch.randn(4, 24, 8, 8) + torch.arange(8) % 2
    expected = functional.batch_norm(features, None, None, training=True)
    torch.testing.assert_close(batch_norm(features), expected)


@torch.no_grad()
def test_onednn_linear_matches_linear():
    layer, features = layers.OneDNNLinear(12, 7), torch.randn(3, 5, 12)
    expected = functional.linear(features, layer.weight, layer.bias)
    torch.testing.assert_close(layer(features), expected)
