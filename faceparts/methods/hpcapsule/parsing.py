"""The Transformer-based Parsing Module, or TPM (Eq. 2 and 9): which part each subpart belongs to."""

import torch
from torch import Tensor, nn

from faceparts.methods.hpcapsule.decoder import TemplateBank
from faceparts.methods.hpcapsule.encoder import Subparts

_ITERATIONS = 3  # Sec. 4.1
_WIDTH = 32


class SlotAttention(nn.Module):
    """Slot attention (Locatello et al., 2020), with learnable slots as in Sec. 4.1."""

    def __init__(self, slot_count: int) -> None:
        super().__init__()
        self.slots = nn.Parameter(torch.randn(slot_count, _WIDTH))
        self.keys_and_values = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 2 * _WIDTH))
        self.query = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WIDTH, bias=False))
        self.update = nn.GRUCell(_WIDTH, _WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        """Maps [B, K, D] tokens to [B, M, D] slots, which compete for them."""
        keys, values = self.keys_and_values(tokens).chunk(2, -1)
        slots = self.slots.expand(tokens.shape[0], -1, -1)
        for _ in range(_ITERATIONS):
            attention = (self.query(slots) @ keys.mT / _WIDTH**0.5).softmax(1)
            updates = attention @ values / (attention.sum(2, keepdim=True) + 1e-6)
            slots = self.update(updates.flatten(0, 1), slots.flatten(0, 1)).view(slots.shape)
        return slots


class ParsingModule(nn.Module):
    """Embeds each subpart capsule as a token, encodes them by slot attention, and decodes by MLPs.

    Args:
        subpart_count: K.
        part_count: M.
        template_size: T.
        feature_size: The length of each capsule's feature f.
    """

    def __init__(
        self, subpart_count: int, part_count: int, template_size: int, feature_size: int
    ) -> None:
        super().__init__()
        self.embed_capsule = nn.Linear(1 + 2 + 4 + feature_size, _WIDTH)  # p, theta and f
        self.embed_template = nn.Linear(2 * template_size**2, _WIDTH, bias=False)  # T and V
        # Not in the paper: a learned code for each subpart.
        self.subpart_embedding = nn.Parameter(0.5 * torch.randn(subpart_count, _WIDTH))
        self.encoder = SlotAttention(part_count)
        self.decode_token = _build_mlp()
        self.decode_slot = _build_mlp()

    def forward(self, subparts: Subparts, bank: TemplateBank) -> Tensor:
        """Returns log r, of shape [B, K, M]: each subpart's log probability of each part."""
        positions = bank.compute_positions(subparts.pose)
        # Not in the paper: relative to the face, so that moving it in the crop changes no relation.
        positions = 4 * (positions - positions.mean(1, keepdim=True))
        linear = subparts.pose[..., :2].flatten(2)
        capsules = torch.cat(
            [subparts.presence[..., None], positions, linear, 0.2 * subparts.feature], -1
        )
        templates = torch.cat([bank.templates, bank.visibility], 1).flatten(1).detach() - 0.5
        tokens = self.embed_capsule(capsules) + (
            self.embed_template(0.1 * templates) + self.subpart_embedding
        )
        # Each slot keeps its initial value, or slots that attend alike would decode alike.
        slots = self.encoder(tokens) + self.encoder.slots
        logits: Tensor = self.decode_token(tokens) @ self.decode_slot(slots).mT
        return logits.log_softmax(-1)


def _build_mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH))
