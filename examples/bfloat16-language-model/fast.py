"""The new build: bfloat16, and attention by a kernel of our own. It holds one mistake."""

import torch
from transformers import AttentionInterface, AttentionMaskInterface, AutoModelForCausalLM


def fused_attention(module, query, key, value, mask, **settings):
    causal = mask is None and query.shape[2] > 1
    output = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=causal, scale=128**-0.5, enable_gqa=True
    )
    return output.transpose(1, 2), None


AttentionInterface.register("fused", fused_attention)
AttentionMaskInterface.register("fused", AttentionMaskInterface()["sdpa"])
model = AutoModelForCausalLM.from_pretrained(
    "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.bfloat16, attn_implementation="fused"
)
