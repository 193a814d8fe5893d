"""Dynamic quantisation takes its scale from the whole batch, which only other neighbours show."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import twinrun
from tests.checks.engine.engines import causes, verdicts
from twinrun.render.text import render_text

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The ferry leaves at dawn.",
    "Quarterly revenue fell by a third after the recall.",
    "def main(): return 0",
    "Whisk the eggs, then fold in the flour.",
]


@pytest.fixture(scope="module")
def sentences(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentences")
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding(length=16)
    for index, tokens in enumerate(tokenizer.encode_batch(SENTENCES)):
        np.savez(
            folder / f"{index}.npz",
            input_ids=[tokens.ids],
            attention_mask=[tokens.attention_mask],
            token_type_ids=[tokens.type_ids],
        )
    return folder


def test_the_fp32_model_is_invariant(sentences):
    model = hf_hub_download(MODEL, "onnx/model.onnx")
    report = twinrun.engine(model, inputs=sentences, expect_precision="fp32")
    assert verdicts(report) == ("pass", "pass", None, "pass")
    assert "batch-invariant" in render_text(report)


def test_the_quantised_model_depends_on_its_neighbours(sentences):
    model = hf_hub_download(MODEL, "onnx/model_quantized.onnx")
    report = twinrun.engine(model, inputs=sentences, expect_precision="int8", atol=1e-3)
    assert (verdicts(report), causes(report)) == (("pass", "pass", None, "fail"), ["neighbours"])
    assert "depends on neighbours" in render_text(report).splitlines()[0]
