import inspect
from dataclasses import fields

import pytest

import faceparts
from faceparts.io.configs import find_config, read_config
from faceparts.methods.hpcapsule.settings import HPCapsuleSettings
from tests import support

PARAMETERS = inspect.signature(faceparts.HPCapsule).parameters


def test_signature_names_and_documents_every_setting():
    assert set(PARAMETERS) == {field.name for field in fields(HPCapsuleSettings)}
    assert [name for name in PARAMETERS if f"    {name}: " not in faceparts.HPCapsule.__doc__] == []


def test_defaults_are_the_default_recipe():
    recipe = read_config(find_config("hpcapsule"))
    expected = recipe["model"] | {"image_size": recipe["data"]["image_size"]}
    assert {name: PARAMETERS[name].default for name in expected} == expected


@pytest.mark.parametrize("name", PARAMETERS)
def test_value_of_wrong_type_is_rejected(name):
    with pytest.raises(faceparts.UserError, match=name):
        faceparts.HPCapsule(**{name: [1]})


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder": "SCAE"},
        {"vaf": "continous"},
        {"grouping": "kmeans"},
        {"optimiser": "Adam"},
        {"backend": "cuda"},
        {"signed": "false"},
        {"parts": 4.5},
        {"parts": 80},
        {"sigma": float("nan")},
        {"balance_weight": -1},
        {"trunk": "no_such_model"},
        {"encoder": "torch.nn.Identity"},
    ],
    ids=str,
)
def test_invalid_value_is_rejected(settings):
    with pytest.raises(faceparts.UserError, match=str(*settings.values())):
        faceparts.HPCapsule(**settings)


@pytest.mark.parametrize("grouping", ["shape", "detail"])
def test_superseded_grouping_cannot_start_a_run(grouping):
    module = faceparts.HPCapsule(**support.SMALL_CAPSULES, grouping=grouping)
    with pytest.raises(faceparts.UserError, match="grouping votes"):
        support.build_trainer().fit(module, support.build_faces_data())
