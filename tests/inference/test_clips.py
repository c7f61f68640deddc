"""`predict` on videos and animated images."""

from pathlib import Path

import numpy as np
from PIL import Image

from faceparts.io import video
from tests.support import composite_faces, read_csv, run_command, write_video


def render_frames(frame_count):
    """Renders a static face, and a moving one that is absent from frames 4 and 5."""
    return [
        composite_faces(
            (320, 160), (1, 96, (10, 30)), *[(4, 110, (150 + 4 * n, 20))] * (n not in (4, 5))
        )
        for n in range(frame_count)
    ]


def test_each_face_keeps_its_track_and_the_overlay_has_every_frame():
    frames = render_frames(10)
    write_video("a.mp4", frames)
    assert "frames: 10, faces: 2." in run_command("predict", "a.mp4", "--out=out")
    rows = read_csv("out/predictions.csv")
    moving, static = ([row for row in rows if row["track"] == track] for track in "01")
    assert [int(row["frame"]) for row in moving] == [0, 1, 2, 3, 6, 7, 8, 9]
    assert (len(static), len(rows)) == (10, 18)
    assert np.std([float(row["box_x"]) for row in static]) < 0.5
    assert np.std([float(row["box_x"]) - 4 * int(row["frame"]) for row in moving]) < 2
    assert all(Image.open(Path("out", row["parts"])).size == (320, 160) for row in rows)
    overlay = list(video.read_frames(Path("out", rows[0]["overlay"])))
    assert [round(25 * frame.time) for frame in overlay] == list(range(10))
    difference = np.abs(np.asarray(overlay[9].image, int) - np.asarray(frames[9])).max(2)
    assert (difference[:, 186:296] > 60).mean() > 0.02


def test_table_of_a_gif_and_a_photo_round_trips_as_boxes():
    Path("in").mkdir()
    frames = render_frames(2)
    composite_faces((320, 160)).save("in/a.gif", save_all=True, append_images=frames, duration=40)
    frames[0].save("in/b.png")
    run_command("predict", "in", "--out=first", "--no-gallery")
    rows = read_csv("first/predictions.csv")
    assert [(row["frame"], row["status"]) for row in rows] == [
        ("0", "no face"),
        *[(frame, "ok") for frame in ("1", "1", "2", "2", "", "")],
    ]
    run_command("predict", "in", "--out=second", "--boxes=first/predictions.csv")
    columns = ("file", "frame", "track", "box_x", "box_h", "part1_x")
    for expected, actual in zip(rows, read_csv("second/predictions.csv"), strict=True):
        assert [actual[name] for name in columns] == [expected[name] for name in columns]


def test_points_are_smoothed_but_centroids_are_not(model):
    frames = [composite_faces((160, 160), (1, 128, (16 + n % 2, 16))) for n in range(6)]
    frames[0].save("a.png", save_all=True, append_images=frames[1:], duration=40)
    run_command("predict", "a.png", "--out=out", "--crop=none", "--no-gallery")
    rows, faces = read_csv("out/predictions.csv"), [model.find(f, crop="none")[0] for f in frames]
    for column, attribute in (("point1_x", "points"), ("x0", "landmarks")):
        unsmoothed = [getattr(face, attribute)[0, 0] for face in faces]
        assert np.std([float(row[column]) for row in rows]) < 0.7 * np.std(unsmoothed)
    expected = [face.centroids[0, 0] for face in faces]
    np.testing.assert_allclose([float(row["part1_x"]) for row in rows], expected, atol=0.01)
