"""Dense subparts: a small U-Net that traces the parts, distilled from the capsules and a frozen ViT.

Training reads no label of a photo. `selection.py` chooses the faces, and `teacher.py` computes
their targets in three steps:

1. `seeds.py` labels frontal faces, from the capsules, the ViT's features (`features.py`) and
   hand-written priors (`evidence.py`). `mesh_transfer.py` carries that to rendered faces at any yaw.
2. `labeller.py` learns those seeds, and labels every photo.
3. `clusters.py` splits each part into the dense subparts.

`module.py` fits the student to the targets, by `labels.py` and `losses.py`. Prediction needs only
`network.py`, `student.py` and `settings.py`.
"""
