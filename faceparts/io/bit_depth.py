"""Converts samples of more than 8 bits to 8 bits.

A file's sample type does not give its range: cameras write 10-, 12- and 14-bit data into 16-bit
files, and floats run to 1 or to 255. So the white level is inferred from the values.
"""

import numpy as np

_WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_OUTLIER_FRACTION = 0.001  # of the samples at each end, so that hot pixels do not set the range
_FLOAT_OVERSHOOT = 1.25  # resampling and sharpening push floats past their nominal white level
_MIN_FLOAT_PEAK = 1 / 16  # of a white level; below it, the floats are in some other unit


def convert_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Scales integer or float samples of any shape to 0..255. NaN becomes black."""
    values = np.nan_to_num(samples.astype(np.float32), posinf=0, neginf=0)
    low, peak = np.quantile(values, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION]).tolist()
    white = _infer_white_level(samples, peak if peak > 0 else float(values.max()))
    black = -white if low < -white / 4 else 0  # a signed range, such as -1 to 1
    values[np.isposinf(samples)], values[np.isnan(samples)] = white, black
    return np.clip((values - black) * (255 / (white - black)) + 0.5, 0, 255).astype(np.uint8)


def _infer_white_level(samples: np.ndarray, peak: float) -> float:
    if samples.dtype.kind == "f":
        white = next((level for level in _WHITE_LEVELS if peak <= _FLOAT_OVERSHOOT * level), peak)
        return peak if 1 < peak < _MIN_FLOAT_PEAK * white else white
    # 8-bit data widened to 16, however dark.
    if 0 < peak <= 2**16 - 1 and not (samples % 257).any():
        return 2**16 - 1
    return next((level for level in _WHITE_LEVELS if peak <= level), peak)
