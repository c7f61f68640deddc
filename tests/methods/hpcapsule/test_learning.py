"""Both recipes learn: on unseen people they beat the mean shape, and their own untrained weights."""

import pytest
from torch.nn import functional

import faceparts
from faceparts.evaluation import probes
from faceparts.metrics import nme
from tests import support

SMALL = [
    "--data.people=40",
    "--data.image_size=32",
    "--data.batch_size=32",
    "--model.subparts=30",
    "--model.width=16",
    "--trainer.max_epochs=1",
]


@pytest.fixture(scope="module")
def splits():
    """The faces that the probe is fitted on, and those that are scored."""
    data = faceparts.FacesDataModule(people=40, image_size=32)
    return [data.as_floats(loader.fetch(loader.rows)) for loader in data.test_dataloader()]


def train_and_score(splits, run_directory, *options):
    support.run_command("fit", *SMALL, "--run_dir", run_directory, *options)
    (fitted, scored), model = splits, faceparts.load(run_directory)
    parts, network = model.segment(scored["image"]), model.network
    predicted = probes.predict_with_linear_probe(
        model.segment(fitted["image"]).centroids, fitted["landmarks_5"], parts.centroids
    )
    foreground, mask = parts.labels > 0, scored["mask"] > 0.5
    subparts = network.encoder(scored["image"])
    agreement = functional.cosine_similarity(
        network.compute_relations(subparts), network.compute_pseudo_labels(subparts), -1
    )
    return {
        "nme": nme(predicted, scored["landmarks_5"]).mean(),
        "iou": (foreground & mask).sum() / (foreground | mask).sum(),
        "agreement": agreement.mean(),
    }


@pytest.mark.parametrize(
    ("config", "active_count", "max_error_ratio", "min_iou"),
    [("hpcapsule", 12, 0.5, 0.85), ("paper/hpcapsule", 20, 0.85, 0.8)],
)
def test_recipe_learns(splits, config, active_count, max_error_ratio, min_iou):
    recipe = f"--config={config}", f"--model.active={active_count}"
    frozen = "--data.steps_per_epoch=2", "--model.learning_rate=1e-9"
    before = train_and_score(splits, "untrained", *recipe, *frozen)
    after = train_and_score(splits, "trained", *recipe, "--data.steps_per_epoch=400")
    fitted, expected = (split["landmarks_5"] for split in splits)
    mean_shape_error = nme(fitted.mean(0).expand_as(expected), expected).mean()
    assert after["nme"] < max_error_ratio * min(before["nme"], mean_shape_error)
    assert after["iou"] > min_iou > before["iou"]
    assert after["agreement"] > 0.9
