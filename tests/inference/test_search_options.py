"""`min_face_size` and `min_score`, in the API and on the command line."""

import math

import pytest

import faceparts
from faceparts.errors import UserError
from tests import support


@pytest.fixture(scope="module")
def model():
    return faceparts.load()


@pytest.fixture(scope="module")
def photo():
    return support.composite_faces((480, 240), (1, 200, (10, 20)), (4, 64, (300, 50)))


def test_limits_apply_to_one_call_of_find(model, photo):
    assert len(model.find(photo, min_face_size=96)) == 1
    assert model.find(photo, min_score=1) == []
    assert len(model.find(photo)) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"min_score": 95}, "min_score is 95"),
        ({"min_score": math.nan}, "min_score is nan"),
        ({"min_face_size": -1}, "min_face_size is -1"),
        ({"min_face_size": "96"}, "must be a number"),
        ({"min_score": 0.5, "boxes": [10, 20, 100, 100]}, "boxes are given"),
        ({"min_face_size": 96, "crop": "none"}, "crop mode"),
    ],
)
def test_invalid_or_ineffective_limit_is_rejected(model, photo, arguments, message):
    with pytest.raises(UserError, match=message):
        model.find(photo, **arguments)


@pytest.mark.parametrize(
    ("option", "status"), [("--min_face_size=96", "ok"), ("--min_score=1", "no face")]
)
def test_predict_applies_the_limits(photo, option, status):
    photo.save("a.png")
    support.run_command("predict", "a.png", "--out=out", "--no-gallery", option)
    assert [row["status"] for row in support.read_csv("out/predictions.csv")] == [status]
