from pathlib import Path

import pytest

from faceparts.io.configs import find_config
from faceparts.reproduce import specs
from tests import support


@pytest.mark.parametrize("name", specs.list_table_names())
def test_packaged_table_references_are_valid(name):
    spec = specs.load_spec(name)
    assert all(find_config(row.config) for row in spec.rows if row.config)
    assert all(len(row.published) <= len(spec.columns) for row in spec.rows)
    claimed_names = {name for claim in spec.claims for name, _ in claim.cells}
    assert claimed_names <= {row.name for row in spec.rows}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rows: [{method: a.B}]", [("a.B", None, "a.B")]),
        ("rows: [{set: {method: a.B}}]", [("method=a.B", None, "a.B")]),
        ("method: a.B", [("a.B", None, "a.B")]),
        ("set: {method: a.B}\nrows: [{name: A}]", [("A", None, "a.B")]),
        ("sweep: {method: [a.B, mvp]}", [("method=a.B", None, "a.B"), ("method=mvp", None, "mvp")]),
        ("config: mvp\nrows: [{}, {method: a.B}]", [("mvp", "mvp", None), ("a.B", "mvp", "a.B")]),
        (
            "rows: [{name: 1}, {name: 2, published: [3]}]",
            [("1", "hpcapsule", None), ("2", None, None)],
        ),
    ],
)
def test_rows_resolve_their_name_config_and_method(text, expected):
    Path("mine.yaml").write_text(text)
    assert [
        (row.name, row.config, row.method) for row in specs.load_spec("mine.yaml").rows
    ] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title: A", "needs `rows`"),
        ("rows: [{name: A, sett: {}}]", "no key 'sett'"),
        ("rows: [{name: A}, {name: A}]", "two rows"),
        ("rows: [{name: A}, {name: B, set: {model.prats: 3}}]", "In the row 'B'"),
        ("rows: [{name: A}, {name: B, method: missing.Class}]", "In the row 'B'"),
        ("rows: [A]", "not a table"),
        ("rows: [{name: A}, {name: B, published: ['=1+1']}]", "'=1+1'"),
        ("sweep: {model.parts: 3}", "list of values"),
        ("rows: [{name: A}]\nclaims: [{text: T, metric: ncd, rising: [A, B]}]", "names 'B'"),
        ("rows: [{name: A}]\nfigures: [nothing]", "no figure 'nothing'"),
        ("like: mine.yaml", "itself"),
    ],
)
def test_invalid_table_is_rejected_before_training(commands, text, message):
    Path("mine.yaml").write_text(text)
    assert message in support.get_error_message("reproduce", "mine.yaml")
    assert not commands
