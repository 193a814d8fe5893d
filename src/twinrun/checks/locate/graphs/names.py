"""The torch module behind a node that an exporter named like `/blocks.1/mlp/up/MatMul`."""

import re


def scopes_of(name: str) -> list[str]:
    name = re.sub(r"/\w*Fusion.*", "", name)  # ONNX Runtime adds this to a node that it fuses.
    return name.split("/")[1:-1] if name.startswith("/") else []


def module_of(name: str, known_scopes: set[str]) -> str | None:
    path: list[str] = []
    for scope in scopes_of(name):
        if path and scope.startswith(f"{path[-1]}."):  # `blocks/blocks.0`, for a Sequential.
            path.pop()
        first_call = re.sub(r"_\d+$", "", scope)  # A second call of `rope` is `rope_1`.
        path.append(first_call if first_call in known_scopes else scope)
    return ".".join(path) or None
