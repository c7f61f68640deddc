"""Trains the shipped MVP weights for `make weights-mvp`. docs/model-card-mvp.md lists the data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jsonargparse import auto_cli
from lightning import Trainer, seed_everything
from torch import Tensor

from faceparts.data import provenance
from faceparts.data.batches import RandomBatchLoader
from faceparts.data.datamodule import subsample_indices
from faceparts.data.faces import FacesDataModule
from faceparts.data.pairs import PairsDataModule
from faceparts.geometry import VIEW_STEP
from faceparts.inference.export import export_model
from faceparts.io.configs import read_recipe
from faceparts.methods.mvp.extensions.warp_decoder import WarpSynthesizer
from faceparts.methods.mvp.module import MVP
from faceparts.nn.filters import resize_bilinear
from faceparts.types import Pairs
from tools.train_warp_decoder import train_warp_decoder

_LONDON_BATCH_SIZE, _FAIRFACE_BATCH_SIZE = 8, 16
_MAX_YAW = 60  # that `predict` synthesizes: a frontal view shows too little of the head for more
_FIRST_STAGE_FRACTION = 0.4  # of the epochs, before the model labels FairFace


class MirroredPhotos:
    """Unlabelled faces as pairs: a crop and its mirror image are two views of one person."""

    def __init__(self, data: FacesDataModule, image_count: int, size: int) -> None:
        rows = subsample_indices(data.crops.get_row_indices("train"), image_count)
        self.record = {"dataset": data.dataset, "subset": None, "root": data.root}
        self.record |= provenance.hash_photos(data.crops, rows)
        self.images = (
            resize_bilinear(data.crops.image_store.load_images(rows).float(), size).round().byte()
        )
        self.yaw: Tensor | None = None

    @torch.no_grad()
    def estimate_yaws(self, module: MVP) -> None:
        """Labels the crops with the model's yaws. Averaging with the mirror image cancels its bias."""
        estimate = module.eval().network.estimate_yaw
        size = module.settings.image_size
        batches = (resize_bilinear(batch / 255, size) for batch in self.images.split(256))
        self.yaw = torch.cat([estimate(batch) - estimate(batch.flip(-1)) for batch in batches]) / 2

    def sample_pairs(self, rng: np.random.Generator) -> Pairs:
        assert self.yaw is not None
        person = torch.from_numpy(rng.integers(len(self.images), size=_FAIRFACE_BATCH_SIZE))
        image, yaw = self.images[person], self.yaw[person]
        return Pairs(
            image=image,
            yaw=yaw,
            person=person,
            target=image.flip(-1),
            target_yaw=-yaw,
            frontal=image,
        )


class MixedPairs(PairsDataModule):
    """Rendered pairs, with London's and FairFace's in each training batch."""

    london: PairsDataModule
    photos: MirroredPhotos

    def count_training_people(self) -> int:
        return (
            super().count_training_people()
            + self.london.count_training_people()
            + len(self.photos.images)
        )

    def describe_provenance(self) -> dict[str, Any]:
        rendered = super().describe_provenance()
        photo_sets = [*self.london.describe_provenance()["trained_on"], self.photos.record]
        return rendered | {"trained_on": rendered["trained_on"] + photo_sets}

    def train_dataloader(self) -> RandomBatchLoader[Pairs]:
        rendered, london = super().train_dataloader(), self.london.train_dataloader()
        person_offsets = np.cumsum(
            [0, self.london.count_training_people(), super().count_training_people()]
        )

        def fetch_mixed(rows: np.ndarray, rng: np.random.Generator) -> Any:
            batches: list[Any] = [
                london.fetch(rng.choice(london.rows, _LONDON_BATCH_SIZE), rng),
                rendered.fetch(rows, rng),
            ]
            if self.photos.yaw is not None:
                batches.append(self.photos.sample_pairs(rng))
            for batch, offset in zip(batches, person_offsets.tolist(), strict=False):
                batch["person"] = batch["person"] + offset
            return {key: torch.cat([batch[key] for batch in batches]) for key in batches[-1]}

        return self._build_random_loader(rendered.rows, fetch_mixed)


def train_weights(
    fairface: Path,
    london: Path,
    out: Path,
    photos: int = 4000,
    warp_decoder_steps: int = 9000,
    data: dict[str, Any] | None = None,
    epochs: int = read_recipe("shipped-mvp")["trainer"]["max_epochs"],
) -> None:
    """Trains on rendered faces and London, labels FairFace's yaws, and continues on all three.

    Args:
        fairface: FairFace's directory. Only its training list is used.
        london: London's directory. Its validation and test people are excluded.
        out: The exported checkpoint.
        photos: How many of FairFace's crops to use.
        warp_decoder_steps: The warp decoder's training steps.
        data: Overrides of the data settings in configs/shipped-mvp.yaml.
        epochs: The total of both stages.
    """
    seed_everything(0, verbose=False)
    config = read_recipe("shipped-mvp")
    mixed = MixedPairs(**config["data"] | (data or {}))
    shape = {"image_size": mixed.image_size, "colour": True}
    # Framed by the detector, as a user's photo will be.
    london_settings: dict[str, Any] = {
        "dataset": "london",
        "root": str(london),
        "crop": "detect",
        **shape,
    }
    mixed.london = PairsDataModule(**london_settings, in_twos=True)
    crops = FacesDataModule(dataset="fairface", root=str(fairface))
    mixed.photos = MirroredPhotos(crops, photos, mixed.image_size)
    module = MVP(**config["model"] | shape)

    first_epochs = max(round(_FIRST_STAGE_FRACTION * epochs), 1)
    for stage, epoch_count in enumerate((first_epochs, max(epochs - first_epochs, 1))):
        if stage:
            mixed.photos.estimate_yaws(module.cpu())
        trainer = Trainer(
            max_epochs=epoch_count, devices=1, logger=False, enable_checkpointing=False
        )
        trainer.fit(module, mixed)
    module.network.synthesizer = WarpSynthesizer(train_warp_decoder(mixed, warp_decoder_steps))
    module.settings = replace(module.settings, shipped_turner=True)
    module.network.trained_views.set_yaws(list(range(-_MAX_YAW, _MAX_YAW + 1, VIEW_STEP)))
    full_checkpoint = out.with_suffix(".full.ckpt")
    trainer.save_checkpoint(full_checkpoint, weights_only=True)
    export_model(str(full_checkpoint), out, half=True, keep_digests=True)
    full_checkpoint.unlink()


if __name__ == "__main__":
    auto_cli(train_weights, as_positional=False)
