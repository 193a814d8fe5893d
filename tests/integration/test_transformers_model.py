"""`transformers:` engines, on a tiny Llama with random weights and a real tokenizer."""

import pytest

import twinrun
from twinrun.base.errors import TwinrunError
from twinrun.runners.transformers_model import TransformersModel

BUILDS = """\
import copy, torch, transformers as tf

tokenizer = tf.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
torch.manual_seed(0)
config = tf.LlamaConfig(
    vocab_size=len(tokenizer), hidden_size=16, intermediate_size=16, num_hidden_layers=1,
    num_attention_heads=2, initializer_range=0.5,
)
model = tf.LlamaForCausalLM(config).eval()
model.lm_head.weight.data *= 8  # So that a few tokens lead, as in a trained model.
encoder = model.model

def with_attention(name, mask_of, is_causal):
    def attention(module, query, key, value, mask, **settings):
        output = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, mask_of(mask), is_causal=is_causal(query)
        )
        return output.transpose(1, 2), None

    tf.AttentionInterface.register(name, attention)
    changed = copy.deepcopy(model)
    changed.config._attn_implementation = name
    return tf.pipeline("text-generation", changed, tokenizer=tokenizer)

sound = tf.pipeline("text-generation", model, tokenizer=tokenizer)
sees_padding = with_attention("unmasked", lambda mask: None, lambda query: query.shape[2] > 1)
forgets_cache = with_attention("always_causal", lambda mask: None, lambda query: True)
"""
PROMPTS = ["Hello", "Name three rivers in Europe, and say which of them is the longest."]


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    (folder / "builds.py").write_text(BUILDS)
    (folder / "prompts.txt").write_text("\n".join(PROMPTS))
    return folder / "builds.py"


def check(builds, candidate, **options):
    return twinrun.engine(
        f"transformers:{builds}:{candidate}",
        inputs=builds.with_name("prompts.txt"),
        max_tokens=3,
        **options,
    )


def test_a_padded_batch_holds_and_a_kernel_that_ignores_the_mask_fails(builds):
    assert check(builds, "sound", batches=[2]).verdict == "pass"
    checks = check(builds, "sees_padding", batches=[2]).engine.checks
    assert (checks.repeat.verdict, checks.batch.verdict) == ("pass", "fail")


def test_a_fault_that_only_decoding_shows_is_located(builds):
    report = twinrun.locate(
        f"transformers:{builds}:forgets_cache",
        baseline=f"transformers:{builds}:sound",
        inputs=builds.with_name("prompts.txt"),
    )
    (fault,) = report.locate.faults
    assert fault.place.module == "model.layers.0.self_attn"
    assert [change.name for change in fault.attributes] == ["is_causal"]


def test_scoring_a_models_own_answer_gives_its_own_log_probabilities(builds):
    model = TransformersModel(f"{builds}:sound", max_tokens=3)
    (answer,) = model.answer(PROMPTS[:1])
    scored = model.score(PROMPTS[0], answer)
    assert (scored.forced, len(scored.tokens), answer.finish_reason) == (True, 3, "length")
    expected = [token.logprob for token in answer.tokens]
    assert [token.logprob for token in scored.tokens] == pytest.approx(expected, abs=1e-3)
    answer.text = "of another vocabulary"
    assert model.score(PROMPTS[0], answer) is None


def test_what_is_no_language_model_is_refused_by_name(builds):
    with pytest.raises(TwinrunError, match="LlamaModel, and no causal language model"):
        TransformersModel(f"{builds}:encoder")
    with pytest.raises(TwinrunError, match=r"cannot load .* hub name or folder"):
        TransformersModel(str(builds.parent))
