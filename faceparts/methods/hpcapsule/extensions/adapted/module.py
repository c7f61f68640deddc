"""The LightningModule of adapted weights, with which `test` scores them."""

from faceparts.errors import UserError
from faceparts.methods.hpcapsule.extensions.adapted.network import AdaptedNetwork
from faceparts.methods.hpcapsule.extensions.adapted.settings import AdaptedSettings
from faceparts.methods.settings import collect_settings
from faceparts.methods.tasks import PartsModule

_TRAINING_ADVICE = "hpcapsule_adapted is not trained by `fit`. Use `faceparts adapt`."


class AdaptedHPCapsule(PartsModule):
    """Weights from `faceparts adapt`, which sets every argument.

    Args:
        image_size: The side of the crops, in pixels: that of the dense subparts, times
            `--data.crop_scale`.
        dense_settings: The settings of the dense subparts as a JSON object, without the next one.
        capsule_settings: The settings of their capsules as a JSON object.
        class_values: The class number of each part. If it is empty, the five parts are kept.
        class_names: The name of each class: its data set's, its colour as #rrggbb, or its number.
        class_colours: Each class's colour as 0xRRGGBB, or -1 if the masks gave only its number.
        landmark_count: The number of the user's landmarks, or 0.
    """

    method = "hpcapsule_adapted"
    network: AdaptedNetwork
    settings: AdaptedSettings

    def __init__(
        self,
        *,
        image_size: int = 128,
        dense_settings: str = "",
        capsule_settings: str = "",
        class_values: list[int] = [],  # noqa: B006  (never modified)
        class_names: list[str] = [],  # noqa: B006
        class_colours: list[int] = [],  # noqa: B006
        landmark_count: int = 0,
    ) -> None:
        if not dense_settings:
            raise UserError(_TRAINING_ADVICE)
        super().__init__(AdaptedNetwork(collect_settings(AdaptedSettings, locals())))

    @property
    def class_values(self) -> list[int]:
        """The number that the scored data give each class.

        Colour masks are numbered among the colours that a data set has, so names take precedence.
        """
        settings, data = self.settings, self.builtin_datamodule
        numbers = {name: number for number, name in data.part_classes.items()} if data else {}
        is_numbered_by_colour = any(name.startswith("#") for name in numbers)
        # A colour that the data lack must not take another colour's number.
        unused_offset = 256 * is_numbered_by_colour
        return [
            numbers.get(name, value + unused_offset * name.startswith("#"))
            for name, value in zip(settings.class_names, settings.class_values, strict=True)
        ]

    def setup(self, stage: str) -> None:
        if stage == "fit":
            raise UserError(_TRAINING_ADVICE)
        super().setup(stage)
