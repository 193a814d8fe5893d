"""The old build: float32, and attention as plain matrix products."""

import torch
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained(
    "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32, attn_implementation="eager"
)
