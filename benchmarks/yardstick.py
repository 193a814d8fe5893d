"""`--reference` on real models: how far honest builds and planted faults lie from float32.

Each figure is the largest of a result's three ratios (whole, worst row, worst element).
"""

import copy

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

import twinrun
from benchmarks.measuring import print_table

MODELS = ("sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2")
TEXTS = (
    "The compiler fused the two kernels, and nobody checked the numbers afterwards.",
    "Water boils at a lower temperature in the mountains than it does by the sea.",
    "def add(a, b): return a + b  # the simplest function that anyone could write",
    "She sold the house in March, moved north, and opened a small bakery there.",
    "In 1969, about 600 million people watched the landing on their televisions.",
    "Why does the moon look larger when it is low over the horizon at night?",
    "Add the flour slowly, stir until smooth, and leave it to rest for an hour.",
    "Quarterly revenue rose by 4.2 percent, while costs stayed almost the same.",
)


@torch.no_grad()
def hidden_states(model, inputs):
    """Every layer's output, for each text."""
    return {
        f"text_{text}.layer_{layer}": values.float().numpy()
        for text, ids in enumerate(inputs)
        for layer, values in enumerate(model(ids, output_hidden_states=True).hidden_states)
    }


def eager_attention(model):
    model.set_attn_implementation("eager")


def loose_norms(model):
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.eps = 1e-2


def lost_bias(model):
    biases = [bias for name, bias in model.named_parameters() if name.endswith("bias")]
    biases[len(biases) // 2].data.zero_()


def wrong_tail(states):
    """The last eight elements of one token, in the last layer, are never written."""
    for name in [name for name in states if name.endswith("layer_6")]:
        states[name][0, 5, -8:] = 0
    return states


def ratios(reference, baseline, candidate):
    """For each text, the ratio of its worst tensor."""
    worst = np.zeros(len(TEXTS))
    for row in twinrun.compare(baseline, candidate, reference=reference).rows:
        if row.yardstick:
            text = int(row.name.removeprefix("text_").partition(".")[0])
            worst[text] = max(worst[text], *row.yardstick.ratios.values())
    return f"{worst.min():.2g} to {worst.max():.2g}"


def rows(name):
    model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(name)
    inputs = [tokenizer(text, return_tensors="pt").input_ids for text in TEXTS]
    reference = hidden_states(model, inputs)
    for dtype in (torch.bfloat16, torch.float16):

        def run(change=None, dtype=dtype):
            build = copy.deepcopy(model).to(dtype)
            if change:
                change(build)
            return hidden_states(build, inputs)

        baseline = run()
        candidates = (run(eager_attention), run(loose_norms), run(lost_bias), wrong_tail(run()))
        yield name, str(dtype), *(ratios(reference, baseline, each) for each in candidates)


def main():
    header = ("Model", "Both sides", "Other attention kernel", "Norm's eps 0.01", "A bias lost")
    print_table((*header, "A row's tail"), [row for name in MODELS for row in rows(name)])


if __name__ == "__main__":
    main()
