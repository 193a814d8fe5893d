"""Answer the prompts greedily in float32, and log them as `twinrun engine --save` does.

python answer_in_torch.py PROMPTS.txt OUT.jsonl
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL, MAX_TOKENS, TOP = "HuggingFaceTB/SmolLM2-135M-Instruct", 16, 5


def answer(model, tokenizer, prompt):
    def entry(token, logprobs):
        return {"token": tokenizer.decode([token]), "logprob": logprobs[token].item()}

    chat = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    result = model.generate(
        **inputs,
        max_new_tokens=MAX_TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    tokens = result.sequences[0, inputs["input_ids"].shape[1] :].tolist()
    content = []
    for token, logits in zip(tokens, result.logits, strict=True):
        logprobs = logits[0].log_softmax(-1)
        top = [entry(rival, logprobs) for rival in logprobs.topk(TOP).indices.tolist()]
        content.append(entry(token, logprobs) | {"top_logprobs": top})
    return {
        "message": {"content": tokenizer.decode(tokens, skip_special_tokens=True)},
        "logprobs": {"content": content},
        "finish_reason": "length" if len(tokens) == MAX_TOKENS else "stop",
    }


if __name__ == "__main__":
    prompts, log = map(Path, sys.argv[1:])
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    with log.open("w") as lines:
        for number, prompt in enumerate(prompts.read_text().splitlines()):
            response = {"status_code": 200, "body": {"choices": [answer(model, tokenizer, prompt)]}}
            print(json.dumps({"custom_id": f"prompt-{number}", "response": response}), file=lines)
