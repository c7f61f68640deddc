"""Records a model's training data, and detects its people in the data that is scored."""

from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor

from faceparts.data import splits
from faceparts.data.crops import FaceCropDataset
from faceparts.data.preprocessing import copies

# These rendered subsets share one population. The other subsets show the standard population.
_VARIED_SUBSETS = ("varied", "turning")


class TrainingSet(TypedDict):
    """One data set that a model was trained on, as its checkpoint stores it.

    A model that was initialized from another model's weights has several. An exported checkpoint
    may lack every optional key, and format 1 has only `people`.

    Attributes:
        dataset: The reader's name. None for a user's DataLoader, whose content is unknown.
        subset: The value of `--data.subset`.
        root: The data set's directory. None in an exported checkpoint.
        images: [N] digests of the training photos' bytes.
        signatures: [N, 2] perceptual hashes, which survive re-encoding and resizing.
        data_hash: `Crops.data_hash` of the whole data set.
        people: [P] digests of the training people's names. A list of names can reverse them.
    """

    dataset: str | None
    subset: str | None
    root: str | None
    images: NotRequired[Tensor]
    signatures: NotRequired[Tensor]
    data_hash: NotRequired[str]
    people: NotRequired[Tensor]


def describe_training_set(
    crops: FaceCropDataset, settings: dict[str, Any], rows: np.ndarray
) -> TrainingSet:
    """Returns the checkpoint entry for the `rows` of `crops` that are trained on."""
    return TrainingSet(
        dataset=settings["dataset"],
        subset=settings["subset"],
        root=settings["root"],
        data_hash=crops.data_hash,
        people=torch.from_numpy(np.unique(_hash_person_names(crops)[rows])),
        **hash_photos(crops, rows),
    )


def hash_photos(crops: FaceCropDataset, rows: np.ndarray) -> Any:
    """Returns the `images` and `signatures` of `rows`, sorted so that their order reveals nothing."""
    return {
        "images": torch.from_numpy(np.unique(crops.content_digests[rows])),
        "signatures": torch.from_numpy(np.unique(crops.signatures[rows], axis=0)),
    }


def find_trained_rows(
    crops: FaceCropDataset, settings: dict[str, Any], trained: TrainingSet
) -> np.ndarray:
    """Returns [N] whether each row's person is in `trained`, by any photo of them or by name."""
    is_trained = np.zeros(len(crops.person), bool)
    if "images" in trained:
        is_trained |= np.isin(crops.content_digests, trained["images"])
    # Within the same data, the split has already decided which photos are copies.
    if "signatures" in trained and trained.get("data_hash") != crops.data_hash:
        is_trained |= copies.match_signatures(crops.signatures, trained["signatures"].numpy())
    if "people" in trained:
        names = _hash_comparable_names(crops, trained)
        if _has_same_namespace(names, settings, trained):
            is_trained |= np.isin(names, trained["people"]).any(1)
    is_trained &= crops.split != splits.EXCLUDED  # an excluded copy is no evidence about its person
    return np.isin(crops.person, crops.person[is_trained])


def can_detect_overlap(
    crops: FaceCropDataset, settings: dict[str, Any], trained: TrainingSet
) -> bool:
    """Returns whether `trained` holds enough for `find_trained_rows` to find an overlap with `crops`."""
    if "images" in trained:
        return True
    if trained["dataset"] == "rendered":  # no photographed data set contains its people
        return "people" in trained or settings["dataset"] != "rendered"
    if "people" not in trained:
        return False
    names = _hash_comparable_names(crops, trained)
    return settings["dataset"] == "rendered" or _has_same_namespace(names, settings, trained)


def is_same_data(crops: FaceCropDataset, record: dict[str, Any]) -> bool:
    """Compares with a checkpoint's record: by content, or by file names and splits for format 1."""
    if record["data_hash"] is None:
        return bool(record["split"] == crops.split_hash)
    if record["data_hash"] == crops.data_hash:
        return True
    # Earlier releases did not read landmark sets of other sizes than 5 and 68.
    return bool(record["data_hash"] == crops.compute_data_hash(with_custom_landmarks=False))


def _hash_person_names(crops: FaceCropDataset) -> np.ndarray:
    """Returns [N] the digest of each row's person."""
    return np.array([splits.hash_text(person) for person in crops.people])[crops.person]


def _hash_comparable_names(crops: FaceCropDataset, trained: TrainingSet) -> np.ndarray:
    """Returns [N, 1 or 2] the digests under which `trained["people"]` may list each row."""
    names = _hash_person_names(crops)[:, None]
    if "images" in trained:
        return names
    # Format 1 counted each file as a person in layouts where the reader now finds identities.
    return np.column_stack([names, [splits.hash_text(record.file) for record in crops.records]])


def _has_same_namespace(names: np.ndarray, settings: dict[str, Any], trained: TrainingSet) -> bool:
    """Returns whether equal names denote one person. Two data sets may reuse a name."""
    if settings["dataset"] != trained["dataset"]:
        return False
    if trained["dataset"] == "rendered":
        return (settings["subset"] in _VARIED_SUBSETS) == (trained["subset"] in _VARIED_SUBSETS)
    if trained["dataset"] != "folder" or settings["root"] == trained["root"]:
        return True
    # Without photo digests, a root that has every training name is the training root, moved.
    return "images" not in trained and bool(np.isin(trained["people"], names).all())
