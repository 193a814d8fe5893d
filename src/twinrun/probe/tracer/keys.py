"""Inside a dispatch mode torch turns off dispatch keys that an op's own code relies on."""

from __future__ import annotations

from typing import Any

import torch

_Key = torch._C.DispatchKey
_AUTOCASTS = (_Key.AutocastCPU, _Key.AutocastCUDA)
_CONJUGATE, _NEGATIVE = _Key.Conjugate, _Key.Negative
_is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
_set_excluded = torch._C._dispatch_tls_set_dispatch_key_excluded


def autocasts_inside(operator: Any) -> tuple[Any, ...]:
    """The autocast keys that pass over an op, to act on the ops that it is made of."""
    name, has_kernel = operator.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    if not torch._C._dispatch_has_kernel(name):
        return ()
    if operator.namespace == "aten" and not has_kernel(name, _Key.CompositeImplicitAutograd):
        return ()
    return tuple(key for key in _AUTOCASTS if not has_kernel(name, key))


def restore_autocasts(keys: tuple[Any, ...]) -> None:
    """As they were at the call. torch puts every key back when the mode returns."""
    try:
        with torch._C._RestorePythonTLSSnapshot():
            enabled = [key for key in keys if not _is_excluded(key)]
    except RuntimeError:  # Python called the mode itself, so no key was turned off.
        return
    for key in enabled:
        _set_excluded(key, False)


def restore_conjugation() -> None:
    """Otherwise `conj()` does nothing inside an op, and a complex `pinv` comes out wrong."""
    _set_excluded(_CONJUGATE, False)
    _set_excluded(_NEGATIVE, False)
