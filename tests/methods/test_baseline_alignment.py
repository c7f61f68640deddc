from types import SimpleNamespace

import torch

from faceparts.methods.baselines.alignment import AligningSegmenter
from faceparts.nn import affine
from faceparts.nn.filters import compute_pixel_centres


class BiasedSegmenter(AligningSegmenter):
    """Locates each channel's blob at only two thirds of its offset from the mean centroid."""

    def __init__(self, pass_count):
        super().__init__(10)
        self.settings = SimpleNamespace(looks=pass_count)
        generator = torch.Generator().manual_seed(0)
        self.mean_centroids.copy_(torch.rand(10, 2, generator=generator) - 0.5)

    def compute_part_maps(self, images):
        offsets = self.compute_centroids(images) - self.mean_centroids
        return render_blobs(self.mean_centroids + offsets / 1.5)


def render_blobs(positions):
    distances = (compute_pixel_centres(48) - positions[:, :, None]).norm(dim=-1)
    return (-((distances / 0.1) ** 2)).exp().unflatten(2, (48, 48))


def test_second_pass_reduces_the_error_in_the_input_frame():
    expected = BiasedSegmenter(1).mean_centroids[None] + torch.tensor([0.21, 0])
    errors = []
    for pass_count in (1, 2):
        points = BiasedSegmenter(pass_count).segment(render_blobs(expected)).points
        errors.append(float((affine.from_pixels(points, 48) - expected).norm(dim=-1).mean()))
    torch.testing.assert_close(errors, [0.07, 0.07 / 3], atol=0.004, rtol=0)
