"""Which server gets which API key. Keys come from the environment, and are never shown."""

import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from twinrun.base.errors import TwinrunError

_OPENAI = "api.openai.com"


def names_host(host: str, url: str) -> bool:
    """`HOST:PORT` names one server, and `HOST` every server on that machine."""
    parts = urlsplit(url)
    return host.lower() in (parts.netloc.lower(), parts.hostname, f"[{parts.hostname}]")


def key_for(url: str, variables: Mapping[str, str]) -> str | None:
    """`variables` name, by host, the environment variable that holds its key."""
    hosts = sorted((host for host in variables if names_host(host, url)), key=len)
    if hosts:
        variable = variables[hosts[-1]]
    elif url.startswith("https://") and names_host(_OPENAI, url):
        variable = "OPENAI_API_KEY"
    else:
        return None
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]+", key):
        # What is not spelt like a variable may be the key itself, given by mistake.
        shown = variable if re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)*", variable) else "the variable given"
        raise TwinrunError(
            f"{shown} holds no API key for {urlsplit(url).netloc}. Export the key in a variable, "
            "and give that variable's name: --api-key-env HOST=VARIABLE."
        )
    return key


def key_header(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def without_key(text: str, key: str | None) -> str:
    """A server's words, which may repeat the key that it was sent, escaped as in JSON or not."""
    return re.sub(r"\\*".join(map(re.escape, key)), "[key]", text) if key else text
