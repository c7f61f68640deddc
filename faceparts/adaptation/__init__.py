"""`faceparts adapt`: fine-tunes the dense subparts' student on a few labelled photos.

`command.py` runs `stages.py`. `examples.py` loads the labelled faces, `augmentation.py` draws batches
from them, and `class_fitting.py` and `landmark_fitting.py` each train one network by `fine_tuning.py`.
"""
