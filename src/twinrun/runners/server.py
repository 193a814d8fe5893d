"""A model behind a KServe v2 server, such as Triton or MLServer."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from twinrun.base.errors import TwinrunError
from twinrun.runners.guard import RefusalText, one_line
from twinrun.runners.protocol import (
    Declared,
    Signature,
    UnreachableError,
    fixed_batch,
    shape_pattern,
)
from twinrun.runners.retrying import ask
from twinrun.runners.server_address import Address
from twinrun.runners.transports import GrpcTransport, HttpTransport, JsonObject, wire_dtype
from twinrun.tensors.dtypes import Array


class ServerRunner:
    def __init__(self, address: Address, timeout: float, key: str | None) -> None:
        self._address, self._timeout = address, timeout
        transport = GrpcTransport if address.is_grpc else HttpTransport
        try:
            self._transport = ask(lambda: transport(address, timeout, key), address.url, timeout)
        except RefusalText as error:
            raise TwinrunError(
                f"{address.server} does not answer as a KServe v2 server: {one_line(error)}. "
                "Check the port and the path."
            ) from error
        with ExitStack() as on_failure:
            on_failure.callback(self._transport.close)
            self.signature = ask(self._read_signature, address.url, timeout)
            on_failure.pop_all()

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return ask(lambda: self._transport.infer(inputs), self._address.url, self._timeout)

    def close(self) -> None:
        self._transport.close()

    def _read_signature(self) -> Signature:
        address, server = self._address, self._transport.server
        try:
            metadata = self._transport.metadata(address.model, address.version)
        except RefusalText as error:
            raise TwinrunError(
                f"{address.url} is not served: {one_line(error)}. "
                "Check the model's name and version, and that it has loaded."
            ) from error
        config = self._config(address.model, address.version)
        optional = {
            each["name"] for each in (config or {}).get("input", ()) if each.get("optional")
        }
        inputs = tuple(_declared(each, optional) for each in metadata.get("inputs") or ())
        return Signature(
            f"{server.get('name', 'server')} {server.get('version', '')}".strip()
            + (" over gRPC" if address.is_grpc else " over HTTP"),
            inputs,
            tuple(_declared(each, set()) for each in metadata.get("outputs") or ()),
            min_batch=fixed_batch(inputs),
            max_batch=(config or {}).get("max_batch_size") or fixed_batch(inputs),
            warnings=(
                *_version_warnings(address, metadata),
                *dict.fromkeys(self._config_warnings(address.model, config)),
            ),
        )

    def _config(self, model: str, version: str) -> JsonObject | None:
        """Triton's configuration of a model. The protocol itself has no such thing."""
        try:
            return self._transport.config(model, version)
        except (RefusalText, UnreachableError):  # A gateway may deny this path alone.
            return None

    def _config_warnings(self, model: str, config: JsonObject | None) -> Iterator[str]:
        if config is None:
            yield (
                f"The server does not show the configuration of '{model}'. A response cache or "
                "dynamic batching there could fake a result: confirm that both are off."
            )
            return
        if config.get("response_cache", {}).get("enable"):
            yield (
                f"'{model}' has the response cache on: a repeated input never reaches the model, "
                "so it looks repeatable whatever it does. Turn response_cache off for this check."
            )
        if "dynamic_batching" in config:
            yield (
                f"'{model}' has dynamic batching on: the server may merge these requests with "
                "others, so the batch that ran may not be the one sent. Use an idle server."
            )
        for step in config.get("ensemble_scheduling", {}).get("step", ()):
            part, version = step["model_name"], int(step.get("model_version", -1))
            yield from self._config_warnings(
                part, self._config(part, str(version) if version > 0 else "")
            )


def _declared(tensor: JsonObject, optional: set[str]) -> Declared:
    # gRPC's documents hold 64-bit numbers as text.
    shape = shape_pattern(map(int, tensor.get("shape") or ()))
    dtype = wire_dtype(tensor["datatype"]) if tensor.get("datatype") else None
    return Declared(tensor["name"], dtype, shape or None, optional=tensor["name"] in optional)


def _version_warnings(address: Address, metadata: JsonObject) -> Iterator[str]:
    versions = metadata.get("versions") or ()
    if not address.version and len(versions) > 1:
        yield (
            f"'{address.model}' is served in versions {', '.join(versions)}, and the server picks "
            "one. Add /versions/N to the address to be sure which is checked."
        )
