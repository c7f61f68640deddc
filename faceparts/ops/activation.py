"""The Visibility Activation Function (VAF, Eq. 4), in the form that every backend takes."""

from typing import NamedTuple


class Activation(NamedTuple):
    """Two thresholds on a subpart's warped visibility map V. The defaults apply no VAF.

    With T the warped template and p the presence, at each pixel:

        value  = T if V >= gate, else -1     (Eq. 4, whose gamma is `gate`)
        weight = p * max(V - cutoff, 0)         (Eq. 5's p * V, if `cutoff` is 0)

    Attributes:
        cutoff: Subtracted from the visibility in the mixing weight. The paper's is 0.
        gate: The visibility below which the template's value becomes -1, which matches no pixel.
    """

    cutoff: float = 0.0
    gate: float = 0.0

    @classmethod
    def printed(cls, threshold: float) -> "Activation":
        """Returns Eq. 4 as printed: texels below `threshold` keep their weight, with value -1."""
        return cls(0.0, threshold)

    @classmethod
    def continuous(cls, threshold: float) -> "Activation":
        """Returns our variant: the weight falls to 0 at `threshold`, so the edge has a gradient."""
        return cls(threshold, 0.0)
