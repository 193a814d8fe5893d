"""KServe v2 over HTTP and gRPC, through tritonclient.

Every call raises ConnectionError, TimeoutError, or RefusalText with the server's reason.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from twinrun.dtypes import Array, dtype_name, numpy_dtype
from twinrun.errors import import_extra
from twinrun.runners.guard import RefusalText, one_line
from twinrun.runners.server_address import Address

Document = dict[str, Any]

WIRE_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{
        f"{kind.upper()}{bits}": f"{kind}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
}
_WIRE_NAMES = {dtype: wire for wire, dtype in WIRE_DTYPES.items()}
_GATEWAY_FAILURES = ("502", "503", "504")
_LONGEST_REASON = 400


class HttpTransport:
    def __init__(self, address: Address, timeout: float) -> None:
        self._library = import_extra("tritonclient.http", "triton", "reaching a server over HTTP")
        self._address, self._timeout = address, timeout
        self._client = self._library.InferenceServerClient(
            address.server, connection_timeout=timeout, network_timeout=timeout, ssl=address.secure
        )
        self.server = self._ask(self._client.get_server_metadata)
        # Binary tensors are an extension, which some servers take without announcing it.
        announced = "binary_tensor_data" in (self.server.get("extensions") or ())
        self._binary: bool | None = True if announced else None

    def metadata(self) -> Document:
        return self._ask(
            self._client.get_model_metadata, self._address.model, self._address.version
        )

    def config(self, model: str, version: str) -> Document:
        return self._ask(self._client.get_model_config, model, version)

    def infer(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if self._binary is not None:
            return self._infer(inputs, self._binary)
        try:
            outputs, self._binary = self._infer(inputs, binary=False), False
        except RefusalText as refusal:
            try:
                outputs, self._binary = self._infer(inputs, binary=True), True
            except RefusalText:
                raise refusal from None
        return outputs

    def close(self) -> None:
        self._client.close()

    def _infer(self, inputs: Mapping[str, Array], binary: bool) -> dict[str, Array]:
        with self._translated():
            tensors = _wire_tensors(self._library, inputs, binary_data=binary)
            headers = {"Content-Type": f"application/{'octet-stream' if binary else 'json'}"}
            result = self._client.infer(
                self._address.model, tensors, self._address.version, headers=headers
            )
        return {
            output["name"]: _decode(output["name"], output["datatype"], result.as_numpy)
            for output in result.get_response().get("outputs") or ()
        }

    def _ask(self, request: Callable[..., Any], *arguments: str) -> Document:
        with self._translated():
            document = request(*arguments)
        if not isinstance(document, dict):
            raise RefusalText("its answer is not a JSON object")
        return document

    @contextmanager
    def _translated(self) -> Iterator[None]:
        from http.client import HTTPException

        try:
            # The client's own limit is for each read, so a trickle of bytes would never meet it.
            with import_module("gevent").Timeout(self._timeout, TimeoutError):
                yield
        except TimeoutError:
            raise
        except (OSError, HTTPException) as error:
            raise ConnectionError(getattr(error, "strerror", None) or one_line(error)) from error
        except ValueError as error:
            raise RefusalText("its answer is not valid JSON") from error
        except self._library.InferenceServerException as error:
            # A body that is not the protocol's error document comes as the details.
            reason = (error.debug_details() or error.message())[:_LONGEST_REASON]
            reason = f"{reason} (HTTP {error.status()})" if error.status() else reason
            if error.status() in _GATEWAY_FAILURES:
                raise ConnectionError(" ".join(reason.split())) from error
            raise RefusalText(reason) from error


class GrpcTransport:
    def __init__(self, address: Address, timeout: float) -> None:
        self._library = import_extra("tritonclient.grpc", "triton", "reaching a server over gRPC")
        self._address, self._timeout = address, timeout
        self._client = self._library.InferenceServerClient(address.server, ssl=address.secure)
        self.server = self._ask(self._client.get_server_metadata)

    def metadata(self) -> Document:
        return self._ask(
            self._client.get_model_metadata, self._address.model, self._address.version
        )

    def config(self, model: str, version: str) -> Document:
        config: Document = self._ask(self._client.get_model_config, model, version)["config"]
        return config

    def infer(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._translated():
            result = self._client.infer(
                self._address.model,
                _wire_tensors(self._library, inputs),
                self._address.version,
                client_timeout=self._timeout,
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

    def _ask(self, request: Callable[..., Document], *arguments: str) -> Document:
        with self._translated():
            return request(*arguments, as_json=True, client_timeout=self._timeout)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except self._library.InferenceServerException as error:
            status, reason = str(error.status()), (error.message() or "")[:_LONGEST_REASON]
            if status.endswith("DEADLINE_EXCEEDED"):
                raise TimeoutError from error
            if status.endswith("UNAVAILABLE"):
                raise ConnectionError(reason) from error
            raise RefusalText(reason) from error


def _wire_tensors(library: Any, inputs: Mapping[str, Array], **options: bool) -> list[Any]:
    tensors = []
    for name, array in inputs.items():
        if (wire := _WIRE_NAMES.get(dtype_name(array.dtype))) is None:
            raise RefusalText(f"KServe v2 cannot carry {array.dtype}, the dtype of '{name}'.")
        tensors.append(library.InferInput(name, list(array.shape), wire))
        tensors[-1].set_data_from_numpy(array, **options)
    return tensors


def _decode(name: str, wire: str, read: Callable[[str], Array]) -> Array:
    if wire not in WIRE_DTYPES:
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
    return np.array(values, numpy_dtype(WIRE_DTYPES[output.datatype])).reshape(output.shape)
