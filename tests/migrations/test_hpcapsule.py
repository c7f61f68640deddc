import pytest
import torch

from faceparts.io import checkpoints
from faceparts.migrations.checkpoints import hash_network_weights, migrate_checkpoint
from tests.stored import extract_format2_archive


@pytest.fixture(scope="module")
def export_path(tmp_path_factory):
    return extract_format2_archive(tmp_path_factory.mktemp("stored")) / "exports/hpcapsule.ckpt"


def test_migration_keeps_the_digest_that_probes_and_results_name(export_path):
    stored = torch.load(export_path)
    migrated = migrate_checkpoint(stored)
    assert "network.sheets.template_logits" in stored["state_dict"]
    assert "network.decoder.bank.template_logits" in migrated["state_dict"]
    expected = stored["faceparts"]["landmark_probe"]["checkpoint"]
    assert checkpoints.compute_weights_digest(migrated) == expected
    assert checkpoints.compute_weights_digest(migrate_checkpoint(migrated)) == expected

    migrated["state_dict"]["network.encoder.anchors"] = torch.zeros(75, 2)
    assert checkpoints.compute_weights_digest(migrated) == hash_network_weights(
        migrated["state_dict"]
    )


def test_weights_kept_by_weight_averaging_are_migrated_too(export_path):
    stored = torch.load(export_path)
    migrated = migrate_checkpoint(stored | {"current_model_state": stored["state_dict"]})
    assert migrated["current_model_state"].keys() == migrated["state_dict"].keys()
