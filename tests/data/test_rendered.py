import numpy as np
import pytest

from faceparts.data import readers
from faceparts.data.readers.layout import Selection
from faceparts.data.rendered import assets, portraits, shapes, views
from faceparts.errors import UserError
from tests import support


def test_anny_assets_have_the_expected_structure():
    mesh = assets.load_mesh()
    assert (len(mesh.vertices), len(mesh.triangles), len(assets.load_local_controls())) == (
        5212,
        2 * 5118,
        108,
    )
    landmarks = shapes.compute_reference_shape()[mesh.landmarks]
    np.testing.assert_allclose(landmarks[:17], landmarks[16::-1] * [-1, 1, 1], atol=0.02)
    assert landmarks[0, 0] < 0


def test_portrait_is_deterministic_and_its_landmarks_lie_in_its_mask():
    for record in portraits.build_listing(6).records[::16]:
        photo, repeated = record.render(32), record.render(32)
        assert photo.image.tobytes() == repeated.image.tobytes()
        x, y = photo.landmarks[[30, 39, 42, 51, 57]].round().astype(int).T
        assert np.asarray(photo.mask)[y, x].all()
        assert 0.25 < (np.asarray(photo.mask) > 0).mean() < 0.75


def test_views_set_follows_the_multipie_protocol():
    records = views.build_listing().records
    assert len(records) == 337 * 9 * 20
    assert len({r.identity for r in records if r.split == "train"}) == 200
    landmarks_by_yaw = [r.render(32).landmarks for r in records[:180] if r.light == "neutral"]
    nose_offsets = [points[30, 0] - points[36:48, 0].mean() for points in landmarks_by_yaw]
    assert (np.diff(nose_offsets) > 0).all()  # positive yaw turns the nose to the right


@pytest.mark.parametrize("subset", [name for name in views.STUDIOS if name != "standard"])
def test_studio_changes_pixels_but_not_geometry(subset):
    standard, changed = (
        readers.read("rendered", None, Selection("views", name, people=3)).records[87]
        for name in (None, subset)
    )
    before, after = standard.render(32), changed.render(32)
    np.testing.assert_array_equal(before.landmarks, after.landmarks)
    assert before.image.tobytes() != after.image.tobytes()
    with pytest.raises(UserError, match="portraits"):
        readers.read("rendered", None, Selection("parts", subset))


def test_crowd_adds_training_people_and_keeps_the_test_people():
    standard, crowd = (
        readers.read("rendered", None, Selection("views", name, people=10)).records
        for name in (None, "crowd")
    )
    for split, factor in (("train", 4), ("test", 1)):
        standard_files, crowd_files = (
            {r.file for r in records if r.split == split} for records in (standard, crowd)
        )
        assert standard_files <= crowd_files
        assert len(crowd_files) == factor * len(standard_files)


def test_standard_views_keep_the_data_hash_of_stored_runs():
    standard, soft = (support.build_pairs_data(subset=name).crops for name in (None, "soft-light"))
    assert standard.data_hash == "065fd40c421b" != soft.data_hash


def test_leak_guard_recognizes_training_people_in_another_studio():
    trained_on = support.build_pairs_data(val_share=0.1).describe_provenance()["trained_on"]
    with pytest.raises(UserError, match="trained on"):
        support.build_pairs_data(subset="soft-light", val_share=0.6, score_on="val").require_unseen(
            trained_on
        )


def test_short_mask_removes_only_the_forehead_and_tight_framing_enlarges_the_face():
    standard, short, tight = (
        readers.read("rendered", None, Selection("parts", name, people=1)).records[0].render(64)
        for name in (None, "short-mask", "short-mask-tight")
    )
    assert short.image.tobytes() == standard.image.tobytes()
    removed_rows, _ = np.nonzero(np.asarray(standard.mask) != np.asarray(short.mask))
    assert len(removed_rows) > 0.1 * np.count_nonzero(standard.mask)
    assert removed_rows.max() < standard.landmarks[36:48, 1].max()
    assert np.ptp(tight.landmarks[:, 1]) > 1.1 * np.ptp(standard.landmarks[:, 1])
