import pytest

from faceparts.errors import UserError
from faceparts.io.pts import read_pts

ROWS = "11 21.5\n3 4\n"


@pytest.mark.parametrize(
    "text",
    [
        f"version: 1\nn_points:  2\n{{\n{ROWS}}}\n",
        ROWS,
        f"2\n{ROWS}",
        "\ufeff" + ROWS.replace("\n", "\r\n\r\n"),
        ROWS.replace(" ", ","),
        ROWS.replace(".", ","),
        ROWS.replace("\n", " "),
        "1.1e+01\t2.15e+01\n3 4",
    ],
)
def test_points_are_one_based_with_or_without_a_header(tmp_path, text):
    (tmp_path / "a.pts").write_bytes(text.encode())
    assert read_pts(tmp_path / "a.pts").tolist() == [[10, 20.5], [2, 3]]


@pytest.mark.parametrize(
    "text", ["", "1 2\n3\n", "1 2 3\n4 5 6", "a b", f"n_points: 3\n{{\n{ROWS}}}"]
)
def test_a_malformed_file_is_named_in_the_error(tmp_path, text):
    (tmp_path / "a.pts").write_text(text)
    with pytest.raises(UserError, match=r"a\.pts"):
        read_pts(tmp_path / "a.pts")
