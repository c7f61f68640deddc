import torch

from faceparts.nn.layers import build_conv_block


def test_first_convolution_computes_in_float32_under_cpu_autocast():
    layer, images = build_conv_block(3, 8)[0], torch.rand(2, 3, 8, 8)
    expected = layer(images).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(layer(images), expected, atol=0, rtol=0)
