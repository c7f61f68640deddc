"""Times MediaPipe's face mesh for `peer.Worker`. It runs in MediaPipe's own environment.

Each function returns the seconds and the number of faces, both summed over all images or frames.
"""

import json
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from mediapipe.python.solutions.face_mesh import FaceMesh


def count_faces(mesh: FaceMesh, pixels: np.ndarray) -> int:
    return len(mesh.process(pixels).multi_face_landmarks or ())


def time_photos(directory: str) -> tuple[float, int]:
    """Times the search and the mesh on decoded photos, after a warm-up."""
    paths = sorted(Path(directory).rglob("*.jpg"))
    photos = [cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB) for path in paths]
    with FaceMesh(static_image_mode=True) as mesh:
        count_faces(mesh, photos[0])
        start = time.perf_counter()
        face_count = sum(count_faces(mesh, photo) for photo in photos)
        return time.perf_counter() - start, face_count


def time_video(path: str) -> tuple[float, int]:
    """Times loading the model, decoding the video and tracking one face. Nothing is written."""
    start, face_count = time.perf_counter(), 0
    with FaceMesh(static_image_mode=False) as mesh:
        capture = cv2.VideoCapture(path)
        while (frame := capture.read()[1]) is not None:
            face_count += count_faces(mesh, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    return time.perf_counter() - start, face_count


if __name__ == "__main__":
    cv2.setNumThreads(1)
    for input_kind, input_path in map(json.loads, sys.stdin):
        timer = {"photos": time_photos, "video": time_video}[input_kind]
        print(json.dumps(timer(input_path)), flush=True)
