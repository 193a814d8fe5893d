"""KServe v2 over HTTP and gRPC, through tritonclient.

Every call raises ConnectionError, TimeoutError or UnreachableError, or RefusalText with the
server's reason.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from twinrun.base.errors import TwinrunError, import_extra
from twinrun.runners.guard import RefusalText, brief, one_line
from twinrun.runners.keys import key_header, without_key
from twinrun.runners.retrying import BusyError, failure
from twinrun.runners.server_address import Address
from twinrun.tensors.dtypes import Array, numpy_dtype

JsonObject = dict[str, Any]

_AS_HTTP = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "UNAVAILABLE": 502}
_OLDEST_CLIENT = (2, 70)
"""Older ones turn bfloat16 outputs into float32 without a word."""


class HttpTransport:
    def __init__(self, address: Address, timeout: float, key: str | None) -> None:
        self._library = _import_client("http", "HTTP")
        self._address, self._timeout, self._key = address, timeout, key
        self.server = self._ask(lambda client: client.get_server_metadata(key_header(key)))
        # Binary tensors are an extension, which some servers take without announcing it.
        announced = "binary_tensor_data" in (self.server.get("extensions") or ())
        self._binary: bool | None = True if announced else None

    def metadata(self, model: str, version: str) -> JsonObject:
        return self._ask(
            lambda client: client.get_model_metadata(model, version, key_header(self._key))
        )

    def config(self, model: str, version: str) -> JsonObject:
        return self._ask(
            lambda client: client.get_model_config(model, version, key_header(self._key))
        )

    def infer(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if self._binary is not None:
            return self._infer(inputs, self._binary)
        try:
            outputs, self._binary = self._infer(inputs, binary=False), False
        except RefusalText as refusal:
            try:
                outputs, self._binary = self._infer(inputs, binary=True), True
            except BusyError:
                raise
            except (RefusalText, ConnectionError):
                raise refusal from None
        return outputs

    def close(self) -> None:
        """No connection outlives its request."""

    def _infer(self, inputs: Mapping[str, Array], binary: bool) -> dict[str, Array]:
        if not binary and not all(np.isfinite(array).all() for array in inputs.values()):
            raise RefusalText("the server takes JSON, which has no NaN or infinity. Use gRPC.")
        headers = {"Content-Type": f"application/{'octet-stream' if binary else 'json'}"}
        headers |= key_header(self._key)
        with self._connection() as client:
            tensors = _wire_tensors(self._library, inputs, binary_data=binary)
            result = client.infer(
                self._address.model, tensors, self._address.version, headers=headers
            )
        return {
            output["name"]: _decode(output["name"], output["datatype"], result.as_numpy)
            for output in result.get_response().get("outputs") or ()
        }

    def _ask(self, request: Callable[[Any], object]) -> JsonObject:
        with self._connection() as client:
            document = request(client)
        if not isinstance(document, dict):
            raise RefusalText("its answer is not a JSON object")
        return document

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        """One for each request: servers drop theirs after an error, or while the baseline runs."""
        from http.client import HTTPException

        client = self._library.InferenceServerClient(
            self._address.server,
            connection_timeout=self._timeout,
            network_timeout=self._timeout,
            ssl=self._address.secure,
        )
        try:
            # The client's own limit is for each read, so a trickle of bytes would never meet it.
            with client, import_module("gevent").Timeout(self._timeout, TimeoutError):
                yield client
        except TimeoutError:
            raise
        except (OSError, HTTPException) as error:
            reason = getattr(error, "strerror", None) or one_line(error)
            raise ConnectionError(brief(reason)) from error
        except ValueError as error:
            raise RefusalText("its answer is not valid JSON") from error
        except self._library.InferenceServerException as error:
            # A body that is not the protocol's error document comes as the details.
            reason = brief(without_key(error.debug_details() or error.message(), self._key))
            reason = f"{reason} (HTTP {error.status()})" if error.status() else reason
            raise failure(int(error.status() or 0), reason, self._address.url, self._key) from None


class GrpcTransport:
    def __init__(self, address: Address, timeout: float, key: str | None) -> None:
        self._library = _import_client("grpc", "gRPC")
        self._address, self._timeout, self._key = address, timeout, key
        self._client = self._library.InferenceServerClient(address.server, ssl=address.secure)
        self.server = self._ask(self._client.get_server_metadata)

    def metadata(self, model: str, version: str) -> JsonObject:
        return self._ask(self._client.get_model_metadata, model, version)

    def config(self, model: str, version: str) -> JsonObject:
        config: JsonObject = self._ask(self._client.get_model_config, model, version)["config"]
        return config

    def infer(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._translated():
            result = self._client.infer(
                self._address.model,
                _wire_tensors(self._library, inputs),
                self._address.version,
                client_timeout=self._timeout,
                headers=key_header(self._key),
            )
        response = result.get_response()
        return {
            output.name: _decode(
                output.name,
                output.datatype,
                result.as_numpy if response.raw_output_contents else partial(_typed, output),
            )
            for output in response.outputs
        }

    def close(self) -> None:
        self._client.close()

    def _ask(self, request: Callable[..., JsonObject], *arguments: str) -> JsonObject:
        with self._translated():
            return request(
                *arguments,
                headers=key_header(self._key),
                as_json=True,
                client_timeout=self._timeout,
            )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except self._library.InferenceServerException as error:
            code = str(error.status()).removeprefix("StatusCode.")
            if code == "DEADLINE_EXCEEDED":
                raise TimeoutError from error
            reason = brief(without_key(error.message() or "", self._key))
            raise failure(_AS_HTTP.get(code, 0), reason, self._address.url, self._key) from None


def _import_client(module: str, protocol: str) -> Any:
    from importlib.metadata import version

    library = import_extra(f"tritonclient.{module}", "triton", f"reaching a server over {protocol}")
    found = version("tritonclient")
    if tuple(map(int, found.split(".")[:2])) < _OLDEST_CLIENT:
        raise TwinrunError(
            f"tritonclient {found} misreads bfloat16. Run: pip install 'tritonclient>=2.70'"
        )
    return library


def wire_dtype(wire: str) -> str:
    """The protocol's name of a type as NumPy's, where NumPy has one."""
    dtype = import_module("tritonclient.utils").triton_to_np_dtype(wire)
    return wire.lower() if dtype in (None, np.object_) else np.dtype(dtype).name


def _wire_tensors(library: Any, inputs: Mapping[str, Array], **options: bool) -> list[Any]:
    tensors = []
    for name, array in inputs.items():
        if (wire := import_module("tritonclient.utils").np_to_triton_dtype(array.dtype)) is None:
            raise RefusalText(f"KServe v2 cannot carry {array.dtype}, the dtype of '{name}'.")
        tensors.append(library.InferInput(name, list(array.shape), wire))
        tensors[-1].set_data_from_numpy(array, **options)
    return tensors


def _decode(name: str, wire: str, read: Callable[[str], Array]) -> Array:
    if wire == "BYTES":
        raise RefusalText(f"its output '{name}' is {wire}. Only numbers can be compared.")
    try:
        return read(name)
    except ValueError as error:
        raise RefusalText(
            f"its output '{name}' does not fill the shape it states: {error}"
        ) from error


def _typed(output: Any, _name: str) -> Array:
    """The protocol lets a server answer in typed lists, which tritonclient does not read."""
    values = [value for _, field in output.contents.ListFields() for value in field]
    return np.array(values, numpy_dtype(wire_dtype(output.datatype))).reshape(output.shape)
