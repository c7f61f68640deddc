import numpy as np
import pytest
from PIL import Image, ImageEnhance

from faceparts.detection.clip_search import MIN_TRACKED_SCORE
from faceparts.detection.detector import Detection, SearchOptions, find_faces
from faceparts.detection.tracking import AlphaBetaFilter, Tracker
from faceparts.geometry import Box
from tests.support import composite_faces

BLANK_FRAME = Image.new("RGB", (640, 160))
FACE_BOX = Box(120, 66, 80, 100)  # of the face in `render_frame`


def make_detection(x, y=0, score=0.99):
    return Detection(Box(x, y, 80, 100), score)


def run_tracker(faces_by_frame, frames=None):
    tracker, frames = Tracker(), frames or [BLANK_FRAME] * len(faces_by_frame)
    return [
        tracker.match_detections(faces, index, index / 25, frame)
        for index, (faces, frame) in enumerate(zip(faces_by_frame, frames, strict=True))
    ]


def get_track_ids(faces_by_frame, frames=None):
    return [track_id for faces in run_tracker(faces_by_frame, frames) for track_id in faces]


def render_frame(person):
    return composite_faces((320, 240), (person, 128, (96, 56)))


def test_crossing_faces_keep_their_ids():
    pairs = [[make_detection(20 * n), make_detection(410 - 20 * n, 10)] for n in range(21)]
    tracked = run_tracker([pair[:: (-1) ** n] for n, pair in enumerate(pairs)])
    assert all(list(faces) == [0, 1] for faces in tracked)
    assert tracked[-1][0].box.x > 390


def test_each_face_of_a_moving_crowd_keeps_its_id():
    corners = [(100 * column, 120 * row) for row in range(3) for column in range(6)]
    first = [make_detection(x, y) for x, y in corners]
    second = [make_detection(x + 12, y + 5) for x, y in reversed(corners)]
    tracked = run_tracker([first, second])[1]
    assert [face.box[:2] for face in tracked.values()] == [(x + 12, y + 5) for x, y in corners]


def test_track_survives_a_short_gap_but_not_a_long_one():
    first, second = [make_detection(0)], [make_detection(5)]
    assert get_track_ids([first, *[[]] * 10, second, *[[]] * 40, second]) == [0, 0, 1]


def test_low_score_detection_continues_a_track_but_starts_none():
    weak_faces = [make_detection(x, score=0.4) for x in (0, 2, 500)]
    tracked = run_tracker([weak_faces[:1], [make_detection(0)], weak_faces[1:]])
    assert [list(faces) for faces in tracked] == [[], [0], [0]]


@pytest.mark.parametrize("shot_length", [1, 4])
def test_cut_between_people_on_one_background_starts_a_track(shot_length):
    frames = [render_frame(person) for person in (0, 3, 5, 1) for _ in range(shot_length)]
    track_ids = get_track_ids([[Detection(FACE_BOX, 0.99)]] * len(frames), frames)
    assert track_ids == np.repeat(range(4), shot_length).tolist()


@pytest.mark.parametrize("gap_colour", [(0, 0, 0), (120, 130, 140)], ids=["black", "background"])
def test_cut_through_empty_frames_starts_a_track(gap_colour):
    frames = [render_frame(0), *[Image.new("RGB", (320, 240), gap_colour)] * 3, render_frame(3)]
    faces = [Detection(FACE_BOX, 0.99)]
    assert get_track_ids([faces, [], [], [], faces], frames) == [0, 1]


def test_scene_cut_ends_a_track_even_if_the_faces_look_alike():
    frames = [render_frame(0), Image.new("RGB", (320, 240), (20, 90, 30))]
    frames[1].paste(frames[0].crop((96, 46, 224, 184)), (96, 46))
    assert get_track_ids([[Detection(FACE_BOX, 0.99)]] * 2, frames) == [0, 1]


@pytest.mark.parametrize("person", [0, 3, 5])
def test_flicker_noise_roll_and_box_jitter_keep_the_track(person):
    rng, frames, faces_by_frame = np.random.default_rng(0), [], []
    for index in range(20):
        frame = render_frame(person).rotate(2 * index, Image.Resampling.BILINEAR)
        frame = ImageEnhance.Brightness(frame).enhance(1.3 if index == 8 else rng.uniform(0.9, 1.1))
        pixels = np.asarray(frame) + rng.normal(0, 6, (240, 320, 3))
        frames.append(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
        faces_by_frame.append([Detection(Box(*(FACE_BOX + rng.normal(0, 1.5, 4))), 0.99)])
    assert get_track_ids(faces_by_frame, frames) == [0] * 20


def test_fast_pan_to_the_edge_of_the_frame_keeps_the_track():
    texture = np.random.default_rng(0).integers(256, size=(12, 32, 3), dtype=np.uint8)
    scene = Image.fromarray(texture).resize((640, 240))
    scene.paste(render_frame(0).crop((96, 56, 224, 184)), (96, 56))
    offsets = range(0, 160, 25)
    frames = [scene.crop((offset, 0, offset + 320, 240)) for offset in offsets]
    faces = [[Detection(FACE_BOX._replace(x=FACE_BOX.x - offset), 0.99)] for offset in offsets]
    assert get_track_ids(faces, frames) == [0] * len(frames)


@pytest.mark.parametrize("speed", [8, 13, 20])
def test_object_passing_in_front_of_a_face_keeps_the_track(speed):
    frames = [render_frame(1).copy() for _ in range(260 // speed)]
    for index, frame in enumerate(frames):
        frame.paste((60, 40, 30), (speed * index - 10, 0, speed * index + 60, 240))
    faces_by_frame = [find_faces(frame, SearchOptions(0, MIN_TRACKED_SCORE)) for frame in frames]
    tracked = run_tracker(faces_by_frame, frames)
    assert not all(tracked)
    assert list(tracked[0]) == list(tracked[-1]) == [0]


def test_filter_reduces_jitter_and_does_not_lag_at_constant_velocity():
    truth = np.arange(200)[:, None, None] * np.array([[3.0, 0]])
    measurements = truth + np.random.default_rng(0).normal(0, 0.7, truth.shape)
    point_filter = AlphaBetaFilter(measurements[0])
    errors = np.array([point_filter.update(point, 100) for point in measurements[1:]]) - truth[1:]
    assert np.diff(errors, axis=0).std() < 0.6 * np.diff(measurements - truth, axis=0).std()
    assert np.abs(errors[20:].mean(0)).max() < 0.2


def test_min_score_decides_which_detections_start_a_track_and_roll_is_kept():
    face = Detection(FACE_BOX, 0.6, roll=1.5)
    assert Tracker(min_score=0.5).match_detections([face], 0, 0, BLANK_FRAME) == {0: face}
    assert Tracker(min_score=0.7).match_detections([face], 0, 0, BLANK_FRAME) == {}
