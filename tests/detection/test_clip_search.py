import pytest

from faceparts.detection import clip_search
from faceparts.detection.clip_search import ClipSearch
from faceparts.detection.detector import SearchOptions, find_faces
from tests.support import composite_faces


def count_faces(frames, frame_rate=25, **options):
    """Returns the face count of each frame but the first, which is a batch by itself."""
    search = ClipSearch(SearchOptions(**options))
    search.detect_faces(frames[:1], 0)
    faces_by_frame = search.detect_faces(frames[1:], (len(frames) - 1) / frame_rate)
    return [sum(face.score > 0.9 for face in faces) for faces in faces_by_frame]


@pytest.mark.parametrize(
    ("visible_in", "full_search_count"),
    [(range(5), 2), ((), 2), (range(2, 5), 5), (range(3), 5), ((0, 4), 5), ((2,), 5)],
    ids=["stays", "absent", "enters", "leaves", "returns", "brief"],
)
def test_face_is_detected_in_the_frames_that_show_it(visible_in, full_search_count, monkeypatch):
    frames = [
        composite_faces((320, 240), *[(1, 80, (100 + n, 80))] * (n in visible_in)) for n in range(5)
    ]
    min_face_sizes = []

    def record_search(image, options):
        min_face_sizes.append(options.min_face_size)
        return find_faces(image, options)

    monkeypatch.setattr(clip_search, "find_faces", record_search)
    assert count_faces(frames) == [n in visible_in for n in range(1, 5)]
    assert min_face_sizes.count(0) == full_search_count


def test_face_that_enters_as_another_leaves_is_detected_from_its_first_frame():
    leaving, entering = (1, 80, (10, 30)), (4, 80, (200, 30))
    layouts = [[leaving], [leaving], [leaving, entering], [entering]]
    assert count_faces([composite_faces((320, 160), *faces) for faces in layouts]) == [1, 2, 1]


def test_every_frame_of_a_slow_clip_is_searched_for_small_faces():
    frames = [composite_faces((640, 480), *[(1, 48, (100, 80))] * (n == 1)) for n in range(3)]
    assert count_faces(frames, frame_rate=2) == [1, 0]


def test_min_face_size_applies():
    frames = [composite_faces((320, 200), (1, 160, (10, 20)), (4, 64, (220, 50)))] * 3
    assert (count_faces(frames), count_faces(frames, min_face_size=96)) == ([2, 2], [1, 1])


def test_frame_size_may_change_within_a_clip():
    frames = [composite_faces((width, 200), (1, 80, (40, 30))) for width in (300, 300, 400, 400)]
    assert count_faces(frames) == [1, 1, 1]
