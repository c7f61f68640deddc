from dataclasses import dataclass, field
from typing import Literal

import pytest

from faceparts.errors import UserError, require_declared_types


@dataclass
class Options:
    count: int = 1
    rate: float = 0.5
    enabled: bool = False
    mode: Literal["fast", "exact"] = "fast"
    name: str | None = None
    layers: list[int] = field(default_factory=list)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("count", 1.5, "an integer"),
        ("count", True, "an integer"),
        ("rate", "0.5", "a number"),
        ("enabled", "false", "true or false"),
        ("mode", "Fast", "one of: fast, exact"),
        ("name", 3, "a string or None"),
        ("layers", [1, "2"], "a list, each item an integer"),
    ],
)
def test_value_of_wrong_type_is_rejected(name, value, expected):
    require_declared_types("model", Options(rate=1, name="a", layers=(1, 2)))
    with pytest.raises(UserError) as error:
        require_declared_types("model", Options(**{name: value}))
    assert str(error.value) == f"--model.{name} is {value!r}, but must be {expected}."
