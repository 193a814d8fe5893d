"""Two rebuilds from start to finish, as their READMEs give them."""

import re

from tests.integration.readmes import follow


def test_a_classifier_is_quantised_weighed_and_gated(tmp_path):
    *_, checked, located, _, _, _, _, gated = follow("int8-classifier", tmp_path)
    assert "twinrun locate build/int8.onnx --baseline build/fp32.onnx" in checked
    assert "only rounding" in located.splitlines()[0]
    assert '"/resnet/embedder/pooler/MaxPool"' in located
    assert re.search(r"AssertionError: FAIL.*\n.*mean KL", gated)


def test_a_language_models_mistake_is_seen_located_and_fixed(tmp_path):
    checked, located, *_ = follow("bfloat16-language-model", tmp_path)
    assert "twinrun locate transformers:fast.py:model" in checked
    assert "in model.layers.0.self_attn at fast.py:9" in located.splitlines()[0]
