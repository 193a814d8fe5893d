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
from diffusers import AutoencoderKL
from skimage.transform import resize
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D

PRECISIONS = (
    "float16",
    "bfloat16",
    "bfloat16, other kernels",
    "INT8 weights",
    "INT8 weights and activations",
    "INT4 weights",
)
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
VAE = "stabilityai/sd-vae-ft-mse"
NEW_TOKENS, TOP, SIDE, PATCH, REGIONS = 24, 5, 224, 14, 8


class WideSums(TorchFunctionMode):
    """Products of half floats are summed in float32, as on a GPU. A CPU's own kernels are slow.

    The other kernels round each half of a sum, as two tensor-parallel ranks do.
    """

    def __init__(self, other_kernels):
        super().__init__()
        self.other_kernels = other_kernels

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function not in (functional.linear, functional.conv2d, torch.addmm):
            return function(*args, **kwargs or {})
        dtype = args[0].dtype
        wide = [each.float() if torch.is_tensor(each) else each for each in args]
        if self.other_kernels and function is functional.linear:
            first, second = zip(*(each.chunk(2, -1) for each in wide[:2]), strict=True)
            return function(*first).to(dtype) + function(*second, *wide[2:]).to(dtype)
        if self.other_kernels and function is functional.conv2d:
            first, second = zip(*(each.chunk(2, 1) for each in wide[:2]), strict=True)
            return function(*first, None, *wide[3:]).to(dtype) + function(*second, *wide[2:]).to(
                dtype
            )
        return function(*wide, **kwargs or {}).to(dtype)


def load(kind, name, build, **options):
    if build.endswith("other kernels") and kind is not AutoencoderKL:
        options["attn_implementation"] = "eager"
    dtype = getattr(torch, build.partition(",")[0], torch.float32)
    model = kind.from_pretrained(name, torch_dtype=dtype, **options).eval().requires_grad_(False)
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
def region_centres():
    """A segmentation head: the centres of the clusters of the float32 patch features."""
    from scipy.cluster.vq import kmeans2

    features = vision_features("float32")[:, 1:].flatten(0, 1)
    return torch.from_numpy(kmeans2(features.numpy(), REGIONS, minit="++", seed=0)[0])


def vision_encoder(build):
    features, grid = vision_features(build), (SIDE // PATCH, SIDE // PATCH)
    scores = -torch.cdist(features[:, 1:], region_centres()[None]).transpose(1, 2)
    scores = functional.interpolate(scores.unflatten(2, grid), SIDE, mode="bilinear")
    return {"embeddings": features[:, 0], "mask": scores.argmax(1)}


@cache
def latents():
    small = functional.interpolate(photos()[:4], 96, mode="area")
    return load(AutoencoderKL, VAE, "float32").encode(2 * small - 1).latent_dist.mode()


def image_decoder(build):
    model = load(AutoencoderKL, VAE, build)
    codes = latents().to(model.dtype)
    if build == "another model's latent scale":
        codes = codes * 0.13025 / 0.18215
    if build == "no attention":
        model.decoder.mid_block.attentions[0] = None
    tiles = codes.chunk(2 if build == "tiles without overlap" else 1, -1)
    images = torch.cat([model.decode(tile).sample for tile in tiles], -1).clamp(-1, 1)
    return {"image": images.flip(1) if build == "BGR" else images}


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
    "Stable Diffusion's VAE": (
        image_decoder,
        ("another model's latent scale", "no attention", "tiles without overlap", "BGR"),
    ),
}
"""Each model's function, and the faults that it can plant."""


def save_builds(folder):
    """FOLDER/MODEL/BUILD/JUDGE.npy or .jsonl. Builds that are already there are kept."""
    for model, (run, faults) in MODELS.items():
        for build in ("float32", *PRECISIONS, *faults):
            if (place := folder / model / build).exists():
                continue
            with torch.no_grad(), WideSums(build.endswith("other kernels")):
                outputs = run(build)
            place.mkdir(parents=True)
            for judge, output in outputs.items():
                if isinstance(output, str):
                    (place / f"{judge}.jsonl").write_text(output)
                else:
                    values = output.float() if output.is_floating_point() else output
                    np.save(place / f"{judge}.npy", values.numpy())
