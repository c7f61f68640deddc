"""The renaming of format 2's keys, on a stored export."""

import torch

from faceparts.io import checkpoints
from faceparts.migrations.checkpoints import hash_network_weights
from tests import stored


def test_migration_keeps_every_tensor_and_the_digest(tmp_path):
    path = stored.extract_format2_archive(tmp_path) / "exports/mvp.ckpt"
    weights = torch.load(path, weights_only=True)["state_dict"]
    checkpoint = checkpoints.read_checkpoint(path)
    migrated = checkpoint["state_dict"]
    torch.testing.assert_close(list(migrated.values()), list(weights.values()), rtol=0, atol=0)
    assert torch.equal(
        migrated["network.code_sampler.mean_codes"], weights["network.codes.winners"]
    )
    assert checkpoints.compute_weights_digest(checkpoint) == hash_network_weights(weights)
