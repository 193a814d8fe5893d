"""Where a served model lives."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from twinrun.base.errors import TwinrunError
from twinrun.sources.storage import without_secrets

_MODEL = r"/(?P<model>[^/]+)(?:/versions/(?P<version>[^/]+))?"
_HTTP_PATH = re.compile(rf"(?P<prefix>.*)/v2/models{_MODEL}(?:/infer)?/?")
_GRPC_PATH = re.compile(rf"(?P<prefix>)(?:/v2/models)?{_MODEL}/?")
_LANGUAGE_MODEL = re.compile(
    r"transformers:.*|https?://[^/?#]+(?![^#]*/v2/models/)(/[^?#]*)?/v1/?(#.*)?"
)
_PATHS = {"http": _HTTP_PATH, "https": _HTTP_PATH, "grpc": _GRPC_PATH, "grpcs": _GRPC_PATH}


@dataclass(frozen=True, slots=True)
class Address:
    url: str
    is_grpc: bool
    secure: bool
    server: str
    """Host, port and any path before `/v2`."""
    model: str
    version: str
    """Empty leaves the choice to the server."""


def refuse_credentials(url: str) -> None:
    if re.match(r"[^/]*://[^/]*@", url):
        raise TwinrunError(
            "the engine's address holds a user name or password, which a report would repeat. "
            "Remove it, and give the server's key with --api-key-env HOST=VARIABLE."
        )


def is_language_model(spec: object) -> bool:
    """`transformers:MODEL`, or `http://HOST:PORT/v1`, with `#MODEL` where it serves several."""
    return isinstance(spec, str) and bool(_LANGUAGE_MODEL.fullmatch(spec))


def parse_address(url: str) -> Address:
    refuse_credentials(url)
    try:
        parts = urlsplit(url)
        sound = parts.hostname and parts.port != 0 and not parts.query and not parts.fragment
    except ValueError:
        sound = False
    if not (
        sound and parts.scheme in _PATHS and (path := _PATHS[parts.scheme].fullmatch(parts.path))
    ):
        raise TwinrunError(
            f"'{without_secrets(url)}' is not the address of a model. "
            "Write http://HOST:PORT/v2/models/NAME or grpc://HOST:PORT/NAME, and add /versions/N "
            "to pin a version. A language model is http://HOST:PORT/v1. None takes a query."
        )
    return Address(
        url,
        is_grpc=parts.scheme.startswith("grpc"),
        secure=parts.scheme.endswith("s"),
        server=parts.netloc + path["prefix"],
        model=unquote(path["model"]),
        version=path["version"] or "",
    )
