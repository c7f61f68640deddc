"""The network of Fig. 2.

Notation: `h1` and `h2` are the identity units h^id, `h3` and `h4` are the reconstruction units h^r,
and a view code is a sample of the random units h^v. B is the batch size, S the number of codes for
each image, and D the number of random units.

The weights are numbered as in Fig. 2. Eq. 2 and 7 describe a network of one hidden layer, whose U1
and V1 stand for the layers up to y here, and whose U2 and V2 are U5 and W5. h^v_2 is the sampled
code, and h^v_3 the second layer of random units.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from faceparts.methods.image_likelihood import GaussianImageLikelihood
from faceparts.methods.mvp.view_likelihood import TrainedViews, ViewLikelihood
from faceparts.nn.layers import OneDNNLinear

if TYPE_CHECKING:
    from faceparts.methods.mvp.sampling import UniformSampler
    from faceparts.methods.mvp.synthesis import CodeSelector, ViewSynthesizer
    from faceparts.methods.mvp.view_estimation import YawEstimator


class EncodedFaces(NamedTuple):
    """A batch of inputs with their identity features."""

    images: Tensor  # x, [B, C, H, W] from 0 to 1
    h1: Tensor  # [B, identity_units]
    h2: Tensor  # [B, identity_units]


class DecoderOutput(NamedTuple):
    """The decoder's layers for each image and view code, each of shape [B, S, units]."""

    h3: Tensor
    h4: Tensor
    image: Tensor  # y, flattened and standardized
    view: Tensor  # v: a logit for each discrete view, or one continuous value


class MultiViewPerceptron(nn.Module):
    """Separates a face's identity from its view, and generates the face in other views.

    Args:
        encoder: U0 and U1.
        decoder: U2 to U5, V2, V3, W2 and W5.
        image_likelihood: p(y | h^id, h^v) of Eq. 2.
        view_likelihood: p(v | y, h^v) of Eq. 2 or Eq. 7.
        code_sampler: p(h^v), from which training draws view codes (Sec. 2.1).
        yaw_estimator: Estimates an input's view (Sec. 2.3).
        synthesizer: Generates an input in a requested view (Sec. 2.2).
        select_feature_codes: Chooses the frontal code at which `features` takes h3 and h4. The paper
            names none, so every recipe takes the mean of that view's best codes in training.
    """

    main_layer = "h2"
    settings: Any  # set by the builder, for checkpoints; the network reads none of them

    def __init__(
        self,
        encoder: "IdentityEncoder",
        decoder: "Decoder",
        image_likelihood: GaussianImageLikelihood,
        view_likelihood: ViewLikelihood,
        code_sampler: "UniformSampler",
        yaw_estimator: "YawEstimator",
        synthesizer: "ViewSynthesizer",
        select_feature_codes: "CodeSelector",
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.image_likelihood = image_likelihood
        self.view_likelihood = view_likelihood
        self.code_sampler = code_sampler
        self.yaw_estimator = yaw_estimator
        self.synthesizer = synthesizer
        self.select_feature_codes = select_feature_codes
        self.trained_views = TrainedViews()

    def forward(self, images: Tensor, codes: Tensor) -> DecoderOutput:
        """Generates an image y and its view v for each view code (Eq. 1).

        Training (`sampling.py`) and testing (`synthesis.py`, `view_estimation.py`) run the encoder
        once, and then the decoder on several sets of codes.

        Args:
            images: x, of shape [B, C, H, W], from 0 to 1.
            codes: h^v, of shape [B, S, D] or [1, S, D], from 0 to 1.
        """
        _h1, h2 = self.encoder(images)
        output: DecoderOutput = self.decoder(h2, codes)
        return output

    def encode(self, images: Tensor) -> EncodedFaces:
        return EncodedFaces(images, *self.encoder(images))

    @property
    def views(self) -> Tensor:
        """The [V] yaws of the training targets, in degrees."""
        return self.trained_views.yaws

    def extract_features(self, images: Tensor) -> dict[str, Tensor]:
        """Returns the [B, units] layers h1 to h4. h3 and h4 depend on a view, which is frontal."""
        h1, h2 = self.encoder(images)
        output = self.decoder(h2, self.select_feature_codes(self, h2, h2.new_zeros(1, 1)))
        return {"h1": h1, "h2": h2, "h3": output.h3[:, 0], "h4": output.h4[:, 0]}

    def synthesize(self, images: Tensor, yaw: Tensor) -> Tensor:
        """Returns [B, C, H, W] images of the same people at the [B] yaws, in degrees (Sec. 2.2)."""
        return self.synthesizer.synthesize(self, self.encode(images), yaw)

    def synthesize_all_views(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each face in all the `views`, as [B, V, C, H, W], and the inputs' [B] yaws."""
        return self.synthesizer.synthesize_all_views(self, self.encode(images))

    def embed_and_synthesize(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns h2 and the results of `synthesize_all_views`, from one pass of the encoder."""
        faces = self.encode(images)
        return faces.h2, *self.synthesizer.synthesize_all_views(self, faces)

    def estimate_yaw(self, images: Tensor) -> Tensor:
        """Returns the inputs' [B] yaws, in degrees (Sec. 2.3)."""
        return self.yaw_estimator.estimate(self, self.encode(images))


class IdentityEncoder(nn.Module):
    """The base class of MVP's encoders, which `--model.encoder` selects.

    A subclass's constructor receives the `--model` settings that it names, such as `image_size`,
    `colour` and `identity_units`.
    """

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Computes the identity features of [B, C, H, W] images from 0 to 1.

        Returns:
            h1 and h2, each of shape [B, identity_units]. h2 is the embedding and the decoder's
            input. An encoder with one output returns it twice.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(images).")


class DenseEncoder(IdentityEncoder):
    """Fig. 2's two deterministic layers, with batch norm and ReLU in place of the sigmoid.

    Args:
        pixel_count: C x H x W.
        identity_units: The width of h1 and h2.
        normalize_input: Scales the images, which the paper leaves unspecified.
    """

    def __init__(
        self, pixel_count: int, identity_units: int, normalize_input: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.normalize_input = normalize_input
        self.to_h1 = build_dense_layer(pixel_count, identity_units)  # U0
        self.to_h2 = build_dense_layer(identity_units, identity_units)  # U1

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        h1 = self.to_h1(self.normalize_input(images).flatten(1))
        return h1, self.to_h2(h1)


def build_dense_layer(in_features: int, out_features: int) -> nn.Module:
    """Builds a linear layer with batch norm and ReLU.

    Without the batch norm, most of h2's units die before the decoder has learned to use them.
    """
    linear = nn.Linear(in_features, out_features, bias=False)
    return nn.Sequential(linear, nn.BatchNorm1d(out_features), nn.ReLU())


class Decoder(nn.Module):
    """Fig. 2 from h2 onwards.

    Not in the paper: h3 and h4 use ReLU, the codes are centred on 0, and U5 y is divided by the
    image's side.

    Args:
        identity_units: The width of h2 and h3.
        view_units: D, the width of each layer of random units.
        reconstruction_units: The width of h4.
        channel_count: The output image's channels.
        output_size: The output image's side, in pixels.
        view_output_count: The width of v.
    """

    def __init__(
        self,
        identity_units: int,
        view_units: int,
        reconstruction_units: int,
        channel_count: int,
        output_size: int,
        view_output_count: int,
    ) -> None:
        super().__init__()
        self.output_size, pixel_count = output_size, channel_count * output_size**2
        self.identity_to_h3 = nn.Linear(identity_units, identity_units)  # U2
        self.code_to_h3 = nn.Linear(view_units, identity_units, bias=False)  # V2
        self.to_next_code = nn.Linear(view_units, view_units)  # W2
        self.to_h4 = OneDNNLinear(identity_units, reconstruction_units)  # U3
        self.code_to_h4 = nn.Linear(view_units, reconstruction_units, bias=False)  # V3
        self.to_image = OneDNNLinear(reconstruction_units, pixel_count)  # U4
        self.image_to_view = nn.Linear(pixel_count, view_output_count)  # U5
        self.code_to_view = nn.Linear(view_units, view_output_count, bias=False)  # W5
        # 10 view units must compete with 512 identity units from the start, or the output
        # converges to the mean of all views.
        nn.init.normal_(self.code_to_h3.weight, std=3 / view_units**0.5)
        nn.init.zeros_(self.image_to_view.weight)

    def forward(self, h2: Tensor, codes: Tensor) -> DecoderOutput:
        """Decodes [B, identity_units] features with each of the [B or 1, S, D] view codes."""
        h3, h4, next_codes = self.compute_hidden_layers(h2, codes)
        image = self.to_image(h4)  # y = U4 h4
        view = self.compute_view(self.image_to_view(image), next_codes)  # v = U5 y + W5 h^v_3
        return DecoderOutput(h3, h4, image, view)

    def compute_hidden_layers(self, h2: Tensor, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns h3, h4 and the second layer of random units, h^v_3."""
        codes = codes - 0.5
        next_codes = self.to_next_code(codes).sigmoid()  # W2 h^v_2
        h3 = (self.identity_to_h3(h2)[:, None] + self.code_to_h3(codes)).relu_()  # U2 h2 + V2 h^v_2
        h4 = self.to_h4(h3).add_(self.code_to_h4(next_codes)).relu_()  # U3 h3 + V3 h^v_3
        return h3, h4, next_codes

    def compute_view(self, projected_image: Tensor, next_codes: Tensor) -> Tensor:
        """Returns v from U5 y, which is scaled down by the image's side, and h^v_3."""
        view: Tensor = projected_image / self.output_size + self.code_to_view(next_codes)
        return view
