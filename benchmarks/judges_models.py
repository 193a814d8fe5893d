"""Small real models, built honestly in several precisions and with planted faults.

Each function in MODELS takes a build's name, and returns that build's outputs by judge.
"""

import json
from functools import cache
from pydoc_data.topics import topics

import numpy as np
import skimage.data
import torch
import transformers
from skimage.transform import resize
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

PRECISIONS = ("bfloat16", "float16", "INT8 weights", "INT8 weights and activations", "INT4 weights")
PROMPTS = [
    "Why do leaves change colour in autumn?",
    "Write a Python function that reverses a list.",
    "What is 17 times 23? Show the steps.",
    "Give me three ideas for a rainy weekend.",
    "Translate into French: the train leaves at noon.",
    "Explain what a hash table is to a beginner.",
    "Who built the pyramids, and how?",
    "Write the first lines of a story about a lighthouse.",
    "How do I keep bread fresh for longer?",
    "Summarise how vaccines work.",
    "What is the difference between weather and climate?",
    "Draft a short email that asks for a day off.",
]
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry", "retina")
NEW_TOKENS, TOP, SIDE, PATCH, REGIONS = 24, 5, 224, 14, 8


def load(kind, name, build, **options):
    dtype = getattr(torch, build) if build in ("bfloat16", "float16") else torch.float32
    model = kind.from_pretrained(name, dtype=dtype, **options).eval().requires_grad_(False)
    if build.startswith("INT"):
        quantise(model, build)
    return model


def quantise(model, build):
    """Round to nearest: INT8 with a scale a channel or token, INT4 with one for 32 weights."""

    def rounded(values, levels):
        scale = values.abs().amax(-1, keepdim=True).clamp(min=1e-12) / levels
        return (values / scale).round() * scale

    def rounded_input(layer, inputs):
        start = 1 if isinstance(layer, torch.nn.Conv2d) else -1
        return rounded(inputs[0].flatten(start), 127).view_as(inputs[0])

    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d | Conv1D) and name != "lm_head":
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            rows = weight.flatten(1)
            if "INT4" in build and rows.shape[1] % 32 == 0:
                rows = rounded(rows.reshape(-1, 32), 7)
            else:
                rows = rounded(rows, 127)
            weight.copy_(rows.reshape(weight.shape))
            if "activations" in build:
                layer.register_forward_pre_hook(rounded_input)


def language_model(build):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config = transformers.AutoConfig.from_pretrained(name)
    if build == "wrong RoPE base":
        config.rope_parameters["rope_theta"] = 10_000.0
    if build == "wrong norm epsilon":
        config.rms_norm_eps = 1e-3
    model = load(transformers.AutoModelForCausalLM, name, build, config=config)
    if build == "one layer's attention scale":
        model.model.layers[11].self_attn.scaling *= 2**0.5
    if build == "one layer's activation":
        model.model.layers[17].mlp.act_fn = torch.nn.GELU()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    return {"logits": scored_text(model, tokenizer), "generations": answers(model, tokenizer)}


def scored_text(model, tokenizer):
    """The logits for the start of a page of Python's manual."""
    text = " ".join(topics["objects"].split())
    return model(**tokenizer(text, truncation=True, max_length=512, return_tensors="pt")).logits


def old_language_model(build):
    """Its logits lie near -100, where bfloat16 has steps of 0.5."""
    name = "distilbert/distilgpt2"
    model = load(transformers.AutoModelForCausalLM, name, build)
    if build == "no attention scale":
        for block in model.transformer.h:
            block.attn.scaling = 1.0
    return {"logits": scored_text(model, transformers.AutoTokenizer.from_pretrained(name))}


def answers(model, tokenizer):
    """A log in the layout of an OpenAI batch output."""
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    result = model.generate(
        **inputs,
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logprobs = torch.stack(result.logits, 1).float().log_softmax(-1)

    def token(row, index):
        return {"id": index, "token": tokenizer.decode([index]), "logprob": row[index].item()}

    lines = []
    for number, ids in enumerate(result.sequences[:, -logprobs.shape[1] :].tolist()):
        ids = ids[: [*ids, tokenizer.eos_token_id].index(tokenizer.eos_token_id) + 1]
        content = [
            token(row, index)
            | {"top_logprobs": [token(row, each) for each in row.topk(TOP).indices.tolist()]}
            for row, index in zip(logprobs[number], ids, strict=False)
        ]
        message = {"content": tokenizer.decode(ids, skip_special_tokens=True)}
        body = {"choices": [{"message": message, "logprobs": {"content": content}}]}
        record = {"custom_id": f"prompt-{number}", "response": {"status_code": 200, "body": body}}
        lines.append(json.dumps(record) + "\n")
    return "".join(lines)


def sentence_encoder(build):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = load(transformers.AutoModel, name, build)
    texts = [" ".join(PROMPTS[first : first + n]) for n in (1, 2, 3) for first in range(10)]
    cut = {"truncation": True, "max_length": 24} if build == "cut at 24 tokens" else {}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(texts, padding=True, return_tensors="pt", **cut)
    weights = inputs["attention_mask"][..., None].float()
    if build == "padding in the mean":
        weights = torch.ones_like(weights)
    if build == "no attention mask":
        del inputs["attention_mask"]
    states = model(**inputs).last_hidden_state.float()
    return {"embeddings": (states * weights).sum(1) / weights.sum(1)}


@cache
def photos():
    images = [resize(getattr(skimage.data, name)(), (SIDE, SIDE)) for name in PHOTOS]
    return torch.from_numpy(np.stack(images)).float().permute(0, 3, 1, 2)


def pixels(build, dtype):
    images = photos().flip(1) if build == "BGR" else photos()
    if build != "no normalisation":
        mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        images = (images - mean) / spread
    return images.to(dtype)


def classifier(build):
    model = load(transformers.AutoModelForImageClassification, "microsoft/resnet-50", build)
    return {"logits": model(pixels(build, model.dtype)).logits}


def vision_features(build):
    model = load(transformers.AutoModel, "facebook/dinov2-small", build)
    return model(pixels(build, model.dtype)).last_hidden_state.float()


@cache
def dense_heads():
    """Two linear heads on the float32 patch features: their clusters' centres, and a decoder."""
    from scipy.cluster.vq import kmeans2

    features = vision_features("float32")[:, 1:].flatten(0, 1)
    centres, _ = kmeans2(features.numpy(), REGIONS, minit="++", seed=0)
    patches = functional.unfold(photos() - 0.5, PATCH, stride=PATCH).transpose(1, 2).flatten(0, 1)
    gram = features.T @ features + 10 * torch.eye(features.shape[1])
    return torch.from_numpy(centres), torch.linalg.solve(gram, features.T @ patches)


def vision_encoder(build):
    features, (centres, decoder) = vision_features(build), dense_heads()
    patches, grid = features[:, 1:], (SIDE // PATCH, SIDE // PATCH)
    scores = -torch.cdist(patches, centres[None]).transpose(1, 2).unflatten(2, grid)
    decoded = functional.fold((patches @ decoder).transpose(1, 2), SIDE, PATCH, stride=PATCH)
    return {
        "embeddings": features[:, 0],
        "mask": functional.interpolate(scores, SIDE, mode="bilinear").argmax(1),
        "image": (decoded + 0.5).clamp(0, 1),
    }


_PREPROCESSING = ("BGR", "no normalisation")
MODELS = {
    "SmolLM2-135M": (
        language_model,
        (
            "wrong RoPE base",
            "wrong norm epsilon",
            "one layer's attention scale",
            "one layer's activation",
        ),
    ),
    "DistilGPT2": (old_language_model, ("no attention scale",)),
    "ResNet-50": (classifier, _PREPROCESSING),
    "MiniLM-L6": (
        sentence_encoder,
        ("padding in the mean", "no attention mask", "cut at 24 tokens"),
    ),
    "DINOv2-small": (vision_encoder, _PREPROCESSING),
}
"""Each model's function, and the faults that it can plant."""


def save_builds(folder):
    """FOLDER/MODEL/BUILD/JUDGE.npy or .jsonl. Builds that are already there are kept."""
    for model, (run, faults) in MODELS.items():
        for build in ("float32", *PRECISIONS, *faults):
            if (place := folder / model / build).exists():
                continue
            with torch.no_grad():
                outputs = run(build)
            place.mkdir(parents=True)
            for judge, output in outputs.items():
                if isinstance(output, str):
                    (place / f"{judge}.jsonl").write_text(output)
                else:
                    values = output.float() if output.is_floating_point() else output
                    np.save(place / f"{judge}.npy", values.numpy())
