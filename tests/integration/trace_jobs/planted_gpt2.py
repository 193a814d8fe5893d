"""distilgpt2 with one activation replaced by a kernel whose result wavers."""

import sys
import time

import torch
from transformers import AutoModelForCausalLM


@torch.library.custom_op("planted::gelu", mutates_args=())
def wavering_gelu(x: torch.Tensor) -> torch.Tensor:
    y = torch.nn.functional.gelu(x, approximate="tanh")
    y[0, 3, 7] += time.time_ns() % 1_000_003 * 1e-7
    return y


class FusedGelu(torch.nn.Module):
    def forward(self, x):
        return wavering_gelu(x)  # wavers


model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
model.transformer.h[3].mlp.act = FusedGelu()
with torch.inference_mode():
    logits = model(torch.arange(100, 164)[None]).logits
torch.save(logits[:, -1].clone(), f"{sys.argv[1]}/logits.pt")
