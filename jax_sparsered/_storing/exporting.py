"""Lets ``jax.export`` serialize programs that call the kernels, and take or return structures.

Such a program relies on the kernels' arguments and the structures' leaves, which may change. So the
release is in each FFI target's name and in each structure's serialization.
"""

import json
from collections.abc import Callable
from typing import Any

import jax
import jax.export

from jax_sparsered import _native
from jax_sparsered._matrices.layout import Layout
from jax_sparsered._matrices.matrix import Matrix
from jax_sparsered._primitives.pattern import Panels, PanelTimes, Plan, RowOrder
from jax_sparsered._primitives.relations import Route
from jax_sparsered._storing.forms import KINDS


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The ``disabled_checks`` with which ``jax.export.export`` accepts this library's kernels.

    The exported program runs in any process that has imported the same release of the library.
    """
    return [jax.export.DisabledSafetyCheck.custom_call(name) for name in _native.target_names()]


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _register(cls: type, static_part: Callable[..., Any] = lambda *fields: fields) -> None:
    def serialize(static: Any) -> bytes:
        return json.dumps([_native.__version__, static]).encode()

    def deserialize(text: bytes) -> Any:
        release, fields = _as_tuples(json.loads(text))
        _native.check_release("This exported program", release)
        return static_part(*fields)

    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"jax_sparsered.{cls.__name__}",
        serialize_auxdata=serialize,
        deserialize_auxdata=deserialize,
    )


for _cls in (*KINDS, RowOrder):
    if issubclass(_cls, Matrix):
        _register(_cls, Layout)
    else:
        _register(_cls)
_register(Panels, lambda partials, times: (partials, PanelTimes(*times)))
for _cls in (Plan, Route):
    jax.export.register_namedtuple_serialization(
        _cls, serialized_name=f"jax_sparsered.{_cls.__name__}"
    )
