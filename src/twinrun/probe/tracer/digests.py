"""The digest of a tensor's bytes, read on the device where they lie."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from .hashing import axis_order, digest_of, memory_at

TorchTensor = Any

_PIECE_BYTES = 1 << 26
_DEVICE_WORDS = 1 << 22
address_of = torch.Tensor.data_ptr  # Taken before the hooks replace it.
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}


def is_plain_type(kind: Any) -> bool:
    """False for wrappers such as DTensor, which hold other tensors and no values of their own."""
    return kind is torch.Tensor or kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def is_plain(tensor: TorchTensor) -> bool:
    return type(tensor) in PLAIN_TYPES or is_plain_type(type(tensor))


def is_strided(tensor: TorchTensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def tensor_digest(tensor: TorchTensor, *, on_host: bool = False) -> int | None:
    """In logical order, or None if it cannot be read. Only those on the host match saved files."""
    if not is_plain(tensor) or tensor.is_meta:
        return None
    pieces = (piece for part in _dense_parts(tensor) for piece in _contiguous_pieces(part))
    try:
        if tensor.is_cpu or on_host:
            return digest_of(_host_bytes(pieces))
        return digest_of(map(device_sums, pieces))
    except (RuntimeError, NotImplementedError):
        return None


def packed_size(tensor: TorchTensor) -> int | None:
    """The bytes that a strided tensor fills, or None if it has gaps, repeats or coded values."""
    if tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
        return None
    is_packed = tensor.is_contiguous() or axis_order(tensor.size(), tensor.stride())
    return int(tensor.nbytes) if is_packed else None


def packed_digest(tensor: TorchTensor) -> int | None:
    """Of the bytes that the tensor fills, as they lie. Reordering them would take a copy."""
    return tensor_digest(tensor.detach().as_strided((tensor.numel(),), (1,)))


def storage_digest(storage: Any) -> int | None:
    return tensor_digest(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage))


def number_digest(number: complex) -> int:
    """As for the bool, int64 or float64 tensor that the number becomes when it is saved."""
    if isinstance(number, bool):
        return digest_of([bytes([number])])
    if isinstance(number, int):
        return digest_of([struct.pack("Q", number % 2**64)])
    parts = (number.real, number.imag) if isinstance(number, complex) else (number,)
    return digest_of(struct.pack("d", part) for part in parts)


def device_sums(piece: TorchTensor) -> bytes:
    """Each 32-bit word times a fixed odd key for its place, summed modulo 2**64.

    Integer sums do not depend on the order of threads, and the keys make every place count.
    """
    words = piece.detach().as_strided((piece.numel(),), (1,)).view(torch.uint8)
    if words.numel() % 4 == 0:
        words = (words.clone() if words.storage_offset() % 4 else words).view(torch.int32)
    keys = _keys(words.device)
    sums = [(part * keys[: part.numel()]).sum() for part in words.split(_DEVICE_WORDS)]
    return struct.pack(f"{len(sums)}q", *(total.item() for total in sums))


@cache
def _keys(device: Any) -> TorchTensor:
    """Scrambled positions. Drawing random keys would disturb the script's generators."""
    keys = torch.arange(1, _DEVICE_WORDS + 1, dtype=torch.int64, device=device)
    for multiplier in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x369DEA0F31A53F85):
        keys = keys * multiplier
        keys = keys ^ ((keys >> 32) & 0xFFFFFFFF)
    return keys | 1


def _dense_parts(tensor: TorchTensor) -> list[TorchTensor]:
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.layout in _SPARSE_PARTS:
        return [getattr(tensor, part)() for part in _SPARSE_PARTS[tensor.layout]]
    if tensor.is_mkldnn:
        return [tensor.to_dense()]
    return [tensor.dequantize() if tensor.is_quantized else tensor]


def _contiguous_pieces(tensor: TorchTensor) -> Iterator[TorchTensor]:
    """Copies are made piece by piece, so that a large view does not double the memory in use."""
    size = tensor.numel() * tensor.element_size()
    if size == 0:
        return
    if tensor.untyped_storage().nbytes() == 0:
        raise RuntimeError("the storage has been freed")
    if tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()):
        yield tensor
    elif size <= _PIECE_BYTES:
        lazy = tensor.is_conj() or tensor.is_neg()
        held = tensor.detach() if tensor.requires_grad else tensor
        yield (held.resolve_conj().resolve_neg() if lazy else held).contiguous()
    elif len(tensor) == 1:
        yield from _contiguous_pieces(tensor[0])
    else:
        for half in tensor.detach().chunk(2):
            yield from _contiguous_pieces(half)


def _host_bytes(pieces: Iterator[TorchTensor]) -> Iterator[memoryview]:
    for piece in pieces:
        held = piece if piece.is_cpu else piece.detach().cpu()
        yield memory_at(address_of(held), held.numel() * held.element_size())
