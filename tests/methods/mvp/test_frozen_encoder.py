import pytest
import torch

import faceparts
from faceparts.errors import UserError
from faceparts.methods.feature_cache import FeatureCache
from faceparts.nn import frozen_trunk
from faceparts.nn.frozen_trunk import PooledBackbone
from tests import support

BACKBONE = "test_vit2"


@pytest.fixture
def encoded_counts(monkeypatch):
    """Records the number of images in each call of a `PooledBackbone`."""
    counts, forward = [], PooledBackbone.forward

    def record_forward(self, images):
        counts.append(len(images))
        return forward(self, images)

    monkeypatch.setattr(PooledBackbone, "forward", record_forward)
    return counts


def build_model():
    torch.manual_seed(0)
    return faceparts.MVP(encoder="frozen", backbone=BACKBONE, pretrained=False, **support.SMALL_MVP)


def fit_model(**data_settings):
    model, data = build_model(), support.build_pairs_data(batch_size=4, **data_settings)
    support.build_trainer(max_steps=2, limit_val_batches=0).fit(model, data)
    return model


def test_cache_computes_each_image_once_for_each_set_of_weights(encoded_counts):
    backbone, images = PooledBackbone(BACKBONE), torch.rand(3, 3, 32, 32)
    expected = backbone(images)
    encoded_counts.clear()
    FeatureCache(backbone, images.device).load_features(images[[0, 1, 0]])
    features = FeatureCache(backbone, images.device).load_features(images)
    assert encoded_counts == [2, 1]
    torch.testing.assert_close(features, expected, atol=0.01, rtol=0)
    FeatureCache(PooledBackbone(BACKBONE), images.device).load_features(images)
    assert encoded_counts == [2, 1, 3]


def test_cache_is_not_reused_after_the_pooling_grid_changes(encoded_counts, monkeypatch):
    images = torch.rand(2, 3, 32, 32)
    for grid_size in (4, 4, 2):
        monkeypatch.setattr(frozen_trunk, "_GRID_SIZE", grid_size)
        torch.manual_seed(0)
        backbone = PooledBackbone(BACKBONE)
        FeatureCache(backbone, images.device).load_features(images)
    assert encoded_counts == [2, 2]


def test_second_fit_reads_the_cache_and_trains_the_same_head(encoded_counts):
    first = fit_model(rotation=0, zoom=0, shift=0)
    encoded_counts.clear()
    second = fit_model(rotation=0, zoom=0, shift=0)
    assert not encoded_counts
    torch.testing.assert_close(first.state_dict(), second.state_dict())
    trunk, initial_trunk = (model.network.encoder.to_h1 for model in (second, build_model()))
    torch.testing.assert_close(*(x.pooled_backbone.state_dict() for x in (trunk, initial_trunk)))
    assert not torch.equal(*(next(x.head.parameters()) for x in (trunk, initial_trunk)))
    assert trunk.load_cached_features is None


def test_warped_inputs_are_not_cached(encoded_counts):
    fit_model(rotation=5, zoom=0, shift=0)
    encoded_counts.clear()
    fit_model(rotation=5, zoom=0, shift=0)
    assert encoded_counts == [4, 4]


def test_frozen_encoder_requires_a_backbone():
    with pytest.raises(UserError, match="needs a vision transformer"):
        faceparts.MVP(encoder="frozen")
