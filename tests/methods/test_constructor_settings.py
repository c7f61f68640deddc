"""The constructors of MVP and the baselines: their defaults, documentation and validation."""

import inspect

import pytest

from faceparts.errors import UserError
from faceparts.io.configs import read_recipe
from faceparts.methods import METHODS


def get_defaults(method):
    parameters = inspect.signature(METHODS[method].module).parameters
    return {name: parameter.default for name, parameter in parameters.items()}


for_each_method = pytest.mark.parametrize(
    "method", ["mvp", "convnet", "handcrafted", "factors", "scops"]
)


@for_each_method
def test_defaults_equal_the_default_recipe(method):
    config = read_recipe(METHODS[method].recipe)
    expected = config["model"] | {k: v for k, v in config["data"].items() if k == "image_size"}
    if method == "handcrafted":  # the recipes that do not name a regression have none
        expected |= {"yaw_regression": None}
    assert expected.items() <= get_defaults(method).items()


@for_each_method
def test_every_argument_is_documented(method):
    docstring = METHODS[method].module.__init__.__doc__
    assert [name for name in get_defaults(method) if f" {name}: " not in docstring] == []


@for_each_method
def test_every_argument_rejects_a_value_of_the_wrong_type_or_range(method):
    for name, default in get_defaults(method).items():
        invalid_values = {
            bool: ["false", 1, None],
            int: ["3", 2.5, True, None, -1, 10**9],
            float: ["0.1", True, None, -1.0, float("nan"), float("inf")],
            list: [2, [], ["2"], None],
        }.get(type(default), ["misspelt", 3])
        for value in invalid_values:
            with pytest.raises(UserError, match=name):
                METHODS[method].module(**{name: value})
