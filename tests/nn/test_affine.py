import torch

from faceparts.nn import affine, augment


def test_similarity_recovers_the_transform():
    torch.manual_seed(0)
    points = torch.randn(9, 2)
    transforms = augment.sample_warps(torch.zeros(6), 170, 0.3, 0.2, mirror=False)
    torch.testing.assert_close(
        affine.fit_similarity(points, affine.transform_points(transforms, points)), transforms
    )


def test_compose_equals_sequential_application():
    outer, inner, points = torch.randn(4, 2, 3), torch.randn(4, 2, 3), torch.randn(4, 7, 2)
    expected = affine.transform_points(outer, affine.transform_points(inner, points))
    torch.testing.assert_close(
        affine.transform_points(affine.compose(outer, inner), points), expected
    )


def test_extreme_similarities_are_clamped():
    extreme = torch.tensor([[[0.0, -90, 40], [90, 0, -40]], [[1e-4, 0, 0], [0, 1e-4, 0]]])
    clamped = affine.clamp_similarity(extreme)
    assert clamped[:, :, 2].abs().max() < 0.5
    assert ((clamped[:, :, 0].norm(dim=1) - 1).abs() < 0.5).all()
    assert clamped[0, 0, 0] == 0  # the rotation is preserved


def test_pixel_coordinates_start_at_the_first_centre():
    edges = affine.to_pixels(torch.tensor([-1.0, 1]), 64)
    assert edges.tolist() == [-0.5, 63.5]
    assert affine.from_pixels(edges, 64).tolist() == [-1, 1]
