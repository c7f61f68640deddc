"""The dense subparts' teacher and targets, on drawn faces whose true parts are known."""

import pytest
import torch
from torch.nn import functional

from faceparts import UserError
from faceparts.data.rendered import assets, portraits
from faceparts.methods.hpcapsule.extensions.dense import (
    evidence,
    labeller,
    losses,
    mesh_transfer,
    selection,
    student,
    teacher,
)
from faceparts.nn import affine
from faceparts.nn.filters import compute_pixel_centres
from faceparts.types import RenderedHeads

SKIN_COLOUR, LIP_COLOUR, LINE_COLOUR = (200, 150, 120), (170, 60, 70), (40, 30, 30)
FACE_COUNT = 10
POINTS = torch.tensor([[-0.4, -0.35], [0.1, 0.45], [0.4, -0.35], [-0.1, 0.45]])


def draw_box(top, bottom, left, right):
    mask = torch.zeros(64, 64, dtype=torch.bool)
    mask[top:bottom, left:right] = True
    return mask


LEFT_EYE, RIGHT_EYE = draw_box(16, 24, 12, 26), draw_box(16, 24, 38, 52)
NOSE, LIPS, FACE = draw_box(26, 38, 28, 36), draw_box(42, 52, 22, 42), draw_box(6, 60, 6, 58)
UPPER_LIPS = draw_box(42, 48, 22, 42)  # what the capsules find of them
EYE_LINES = (LEFT_EYE | RIGHT_EYE) & ~draw_box(18, 22, 0, 64)


def draw_face(exposure=1.0):
    image = torch.full((64, 64, 3), 90.0)
    for mask, colour in ((FACE, SKIN_COLOUR), (LIPS, LIP_COLOUR), (EYE_LINES, LINE_COLOUR)):
        image[mask] = torch.tensor(colour).float()
    return (exposure * image + torch.randn(64, 64, 3)).clamp(0, 255).byte().permute(2, 0, 1)


def build_capsule_maps():
    features = torch.stack([LEFT_EYE, RIGHT_EYE, NOSE, UPPER_LIPS])
    return torch.cat([features, (FACE & ~features.any(0))[None]]).float()


def compute_iou(first, second):
    return float((first & second).sum() / (first | second).sum())


def draw_heads(count):
    """The mesh has one vertex for each pixel."""
    pixels = compute_pixel_centres(64)
    return RenderedHeads(
        reference_vertices=functional.pad(pixels, (0, 1)),
        images=torch.stack([draw_face() for _ in range(count)]),
        face_masks=255 * FACE.byte().repeat(count, 1, 1),
        corners=torch.arange(64 * 64).view(1, 64, 64, 1).repeat(count, 1, 1, 3),
        weights=torch.full((count, 64, 64, 3), 1 / 3),
        vertices=pixels.repeat(count, 1, 1),
        yaws=torch.zeros(count),
    )


@pytest.fixture(scope="module")
def targets():
    """The last three faces are a rendered one, a turned one and a validation one."""
    torch.manual_seed(0)
    mean_positions = torch.cartesian_prod(*[torch.linspace(-0.6, 0.6, 3)] * 2)
    indices = torch.arange(FACE_COUNT)
    faces = selection.TeacherFaces(
        images=torch.stack([draw_face() for _ in indices]),
        positions=mean_positions.repeat(FACE_COUNT, 1, 1),
        points=POINTS.repeat(FACE_COUNT, 1, 1),
        maps=build_capsule_maps().repeat(FACE_COUNT, 1, 1, 1),
        is_valid=torch.ones(FACE_COUNT, 64, 64, dtype=torch.bool),
        is_reliable=(indices < FACE_COUNT - 3) | (indices == FACE_COUNT - 1),
        is_training=indices != FACE_COUNT - 1,
        is_rendered=indices == FACE_COUNT - 3,
        mean_positions=mean_positions,
    )
    faces.maps[-3:] = faces.points[-2:] = 0  # so that their labels can come only from other faces
    regions = torch.stack([LEFT_EYE | RIGHT_EYE, NOSE, UPPER_LIPS, LIPS, FACE]).float()
    tokens = functional.avg_pool2d(regions, 2) + 0.05 * torch.randn(FACE_COUNT, 5, 32, 32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labeller, "_BATCH_SIZE", 4)
        return teacher.compute_targets(faces, draw_heads(1), tokens, step_count=60)


def test_teacher_labels_faces_whose_capsules_it_never_reads(targets):
    assert targets.sampling_weights.tolist() == [1] * (FACE_COUNT - 2) + [1.5, 0]
    _, classes, sides, _, points = (values[-3:] for values in targets.faces)
    for labels, is_right in zip(classes.argmax(1), sides > 0.5, strict=True):
        assert compute_iou(labels == student.NOSE, NOSE) > 0.6
        assert compute_iou((labels == student.EYE) & is_right, RIGHT_EYE) > 0.6
        assert compute_iou(labels != student.BACKGROUND, FACE) > 0.9
    assert (points - POINTS).norm(dim=-1).max() < 0.15


def test_teacher_extends_the_mouth_to_the_lips_that_the_capsules_miss(targets):
    mouth = targets.faces.classes[0].argmax(0) == student.MOUTH
    assert compute_iou(mouth, LIPS) > 0.8 > compute_iou(UPPER_LIPS, LIPS)


@pytest.mark.parametrize("exposure", [1.0, 0.3])
def test_eye_evidence_is_the_hull_of_the_dark_lines_at_any_exposure(exposure):
    torch.manual_seed(0)
    colours = evidence.convert_to_lab(draw_face(exposure)[None])
    shifted_eyes = (LEFT_EYE | RIGHT_EYE).roll(2, 0)[None]
    hulls, _ = evidence.compute_eye_evidence(
        colours, shifted_eyes, FACE[None], draw_box(0, 64, 32, 64)
    )
    assert compute_iou(hulls[0], LEFT_EYE | RIGHT_EYE) > 0.95


def test_nose_is_extended_to_between_the_eyes():
    (nose,) = evidence.extend_nose_to_bridge(build_capsule_maps()[None])
    assert nose[NOSE].all()
    assert nose[20:26, 31:33].all()
    assert not nose[:18].any()


def test_frontal_labels_reach_the_same_vertices_of_a_profile():
    heads = portraits.render_heads(8, 64)
    is_frontal = heads.yaws.abs() < 15
    assert heads.yaws.abs().max() > 60
    nose_tips = heads.vertices[:, int(assets.load_mesh().landmarks[30])]
    distances = torch.cdist(nose_tips, compute_pixel_centres(64)).view(-1, 64, 64)
    masks, points = torch.zeros(8, 64, 64, 4), nose_tips[:, None] * is_frontal[:, None, None]
    masks[is_frontal, :, :, 1] = (distances[is_frontal] < 0.12).float()
    masks, is_right = mesh_transfer.transfer_masks(heads, masks)
    assert (mesh_transfer.transfer_points(heads, points)[:, 0] - nose_tips).abs().max() < 0.06
    for mask, nose_tip in zip(masks[..., 1] > 0.5, nose_tips, strict=True):
        centroid = affine.from_pixels(mask.nonzero().float().mean(0).flip(0), 64)
        assert (centroid - nose_tip).norm() < 0.15
    is_face = masks[..., 3] > 0.5
    shows_right_side = (is_right * is_face).sum((1, 2)) > is_face.sum((1, 2)) / 2
    assert torch.equal(shows_right_side[~is_frontal], heads.yaws[~is_frontal] < 0)


def clean_labels(eyes, nose=NOSE, face=FACE):
    labels = student.SKIN * face.long()
    for index, mask in ((student.EYE, eyes), (student.NOSE, nose), (student.MOUTH, LIPS)):
        labels[mask] = index
    classes = functional.one_hot(labels, student.CLASS_COUNT).movedim(2, 0).float()
    is_plausible = teacher.remove_stray_components(classes, draw_box(0, 64, 32, 64).float())
    return classes.argmax(0), is_plausible


def test_stray_components_and_holes_are_removed():
    face = (FACE | draw_box(0, 2, 0, 2)) & ~draw_box(10, 12, 30, 34)
    labels, is_plausible = clean_labels(LEFT_EYE | draw_box(54, 56, 10, 12), face=face)
    assert is_plausible
    assert torch.equal(labels, clean_labels(LEFT_EYE)[0])


def test_labels_without_a_nose_or_with_a_large_stray_eye_are_implausible():
    assert not clean_labels(LEFT_EYE, nose=torch.zeros_like(NOSE))[1]
    assert not clean_labels(LEFT_EYE | draw_box(30, 37, 8, 23))[1]


def test_capsules_with_parts_in_another_order_are_refused():
    maps = build_capsule_maps()[None]
    selection.require_standard_layout(maps)
    with pytest.raises(UserError, match="in that order"):
        selection.require_standard_layout(maps[:, [0, 1, 3, 2, 4]])


def test_mirroring_keeps_the_right_eye_on_the_right(targets):
    warps = torch.eye(2, 3) * torch.tensor([[1.0, 1, 1], [-1, 1, 1]])[:, None]
    batch = losses.build_batch(targets, torch.tensor([0, 0]), warps)
    assert batch["is_right"][:, 10, [9, 22]].round().tolist() == [[0, 1]] * 2


def test_mirroring_takes_the_points_of_the_mirror_image(targets):
    faces = targets.faces._replace(points=torch.tensor([[[0.2, 0.3], [-0.6, 0.1]]]))
    mirror = torch.tensor([[[-1.0, 0, 0], [0, 1, 0]]])
    batch = losses.build_batch(targets._replace(faces=faces), torch.tensor([0]), mirror)
    torch.testing.assert_close(batch["points"], torch.tensor([[[0.6, 0.1], [-0.2, 0.3]]]))


def test_occluded_pixels_are_not_valid(targets):
    rows, warps = torch.arange(4), torch.eye(2, 3).expand(4, 2, 3)
    plain, occluded = (losses.build_batch(targets, rows, warps, p) for p in (0, 1))
    is_changed = (plain["image"] != occluded["image"]).any(1).float()
    assert (plain["is_valid"] > 0.99).all()
    assert (occluded["is_valid"].mean((1, 2)) < 0.99).all()
    assert (occluded["is_valid"][functional.max_pool2d(is_changed, 2) > 0] < 0.99).all()


def test_cluster_targets_lie_in_the_class_of_their_pixel(targets):
    batch = losses.build_batch(targets, torch.tensor([0]), torch.eye(2, 3)[None])
    classes = batch["classes"][0].flatten(1)[:, batch["pixels"][0]]
    masses = [c.sum(1) for c in batch["clusters"][0].split(student.CLUSTER_COUNTS, 1)]
    assert (torch.stack(masses).argmax(0) == classes.argmax(0)).float().mean() > 0.9


def test_student_learns_the_targets(targets):
    torch.manual_seed(0)
    network = student.Student(2)
    faces = targets.faces._replace(images=functional.interpolate(targets.faces.images, 32))
    warps = torch.eye(2, 3).expand(2, 2, 3)
    batch = losses.build_batch(targets._replace(faces=faces), torch.arange(2), warps)
    optimizer, history = torch.optim.Adam(network.parameters(), 0.01), []
    for _ in range(20):
        history.append(losses.compute_losses(network, batch))
        optimizer.zero_grad()
        sum(history[-1].values()).backward()
        optimizer.step()
    assert all(history[-1][name] < 0.75 * loss for name, loss in history[0].items())
