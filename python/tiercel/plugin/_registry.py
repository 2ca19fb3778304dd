"""The decorators, which put a plugin into the library's registry part by part."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import importlib.util
import inspect
import os
import sys
import threading
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

from tiercel import _native
from tiercel._errors import Error, ErrorCode
from tiercel._network import PluginNode, to_attribute
from tiercel.plugin._descs import PackedDesc, TensorDesc, pack_desc, unpack_descs
from tiercel.plugin._exprs import KernelLaunchParams, to_native
from tiercel.plugin._signatures import Declaration, read_declaration, read_keywords, unpack_attribute
from tiercel.plugin._tensor import Loan, PackedBuffer, Tensor
from tiercel.plugin._tuning import AutoTuneCombination

Function = TypeVar("Function", bound=Callable[..., Any])
_Attributes = dict[str, tuple[int, int, bytes]]
_ROLES = ("register", "impl", "aot_impl", "autotune", "workspace")
"""In the order of `tiercel::plugin::Definition`."""


@dataclasses.dataclass(frozen=True)
class _Plugin:
    declaration: Declaration
    callbacks: dict[str, Callable[..., object]]
    version: str = ""


_plugins: dict[str, _Plugin] = {}
_loaded_files: set[Path] = set()
_lock = threading.RLock()


def register(plugin_id: str) -> Callable[[Function], Function]:
    """Declares the plugin "namespace::name" by a function from its inputs' descs and its attributes to its outputs'."""

    def decorate(function: Function) -> Function:
        declaration = read_declaration(plugin_id, function)
        callback = _at_build(function, declaration.attributes, _pack_descs)
        with _lock:
            _publish(_Plugin(declaration, {"register": callback}))
        return function

    return decorate


def impl(plugin_id: str) -> Callable[[Function], Function]:
    """The function that runs at inference: it takes the input tensors, any attributes, `outputs` and `stream`, and
    may take `tactic` and `workspace`."""
    return _part(plugin_id, "impl", Tensor, ("outputs", "stream"), ("tactic", "workspace"), _at_run)


def aot_impl(plugin_id: str) -> Callable[[Function], Function]:
    """The function that gives a kernel's name, its CUDA C++, PTX or cubin, `KernelLaunchParams`, and `SymIntExprs`.
    It takes the input descs, any attributes and `outputs`, and may take `tactic` and `architecture`."""
    return _query(plugin_id, "aot_impl", ("tactic", "architecture"), _pack_kernel)


def autotune(plugin_id: str) -> Callable[[Function], Function]:
    """The function that gives a list of `AutoTuneCombination`. It takes the input descs, any attributes and `outputs`,
    and may take `architecture`."""
    return _query(plugin_id, "autotune", ("architecture",), _pack_combinations)


def workspace(plugin_id: str) -> Callable[[Function], Function]:
    """The function that gives how many bytes of scratch memory the plugin needs. It is called as `aot_impl` is."""
    return _query(plugin_id, "workspace", ("tactic", "architecture"), lambda size, _: to_native(size))


def unregister(plugin_id: str) -> None:
    """Frees an id, so that it can be defined again. Engines that use the plugin keep it."""
    with _lock:
        _plugins.pop(plugin_id, None)
        if not _native.remove_plugin(plugin_id):
            raise ValueError(f"the plugin '{plugin_id}' is not registered")


def registered() -> list[str]:
    """The ids of all plugins, be they in Python or in C++."""
    return _native.registered_plugins()


def load(path: str | os.PathLike[str]) -> None:
    """Registers the plugins of a Python file or a shared library, once. It is code: load only what you trust."""
    file = Path(path).resolve()
    if file.suffix != ".py":
        _native.load_plugin_library(os.fspath(path))
        return
    spec = importlib.util.spec_from_file_location(f"tiercel_plugins_{len(_loaded_files)}_{file.stem}", file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise Error(ErrorCode.io, f"cannot read '{os.fspath(path)}': there is no such file")
    if file in _loaded_files:
        return
    # As for a script, the modules beside it can be imported, also later from inside its functions.
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    _loaded_files.add(file)


class _Namespace:
    def __init__(self, name: str) -> None:
        self.__prefix = f"{name}::"

    def __getattr__(self, name: str) -> Callable[..., PluginNode]:
        plugin_id = self.__prefix + name
        if plugin_id not in registered():
            raise AttributeError(f"the plugin '{plugin_id}' is not registered")
        return lambda *inputs, **attributes: PluginNode(plugin_id, inputs, attributes)


class _Namespaces:
    """`op.NAMESPACE.NAME(tensors..., attribute=...)` is what `Network.add_plugin` takes."""

    def __getattr__(self, name: str) -> _Namespace:
        if not any(plugin_id.startswith(f"{name}::") for plugin_id in registered()):
            raise AttributeError(f"no plugin is registered in the namespace '{name}'")
        return _Namespace(name)


op = _Namespaces()
"""Each registered plugin, as `op.NAMESPACE.NAME`."""


def _publish(plugin: _Plugin) -> None:
    declared = plugin.declaration
    functions = tuple(map(plugin.callbacks.get, _ROLES))
    try:
        attributes = [
            (name, spec.kind, spec.element, None if spec.default is None else to_attribute(name, spec.default))
            for name, spec in declared.attributes.items()
        ]
        _native.add_plugin(declared.id, declared.inputs, declared.outputs, attributes, functions, plugin.version)
    except Error as error:
        raise ValueError(str(error)) from None
    _plugins[declared.id] = plugin


def _part(
    plugin_id: str,
    role: str,
    input_type: type,
    required: Collection[str],
    optional: Collection[str],
    adapt: Callable[[Callable[..., Any], Collection[str]], Callable[..., object]],
) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        with _lock:
            plugin = _plugins.get(plugin_id)
            if plugin is None:
                raise ValueError(f"the plugin '{plugin_id}' needs a register function before its {role}")
            if role in plugin.callbacks:
                raise ValueError(f"the plugin '{plugin_id}' has its {role} already; unregister it to start again")
            keywords = read_keywords(plugin.declaration, role, function, input_type, required, optional)
            version = _version_of(function) if role == "impl" else plugin.version
            _native.remove_plugin(plugin_id)
            _publish(_Plugin(plugin.declaration, plugin.callbacks | {role: adapt(function, keywords)}, version))
        return function

    return decorate


def _query(
    plugin_id: str, role: str, optional: Collection[str], pack: Callable[[Any, int], object]
) -> Callable[[Function], Function]:
    return _part(plugin_id, role, TensorDesc, ("outputs",), optional, lambda call, names: _at_build(call, names, pack))


def _version_of(function: Callable[..., Any]) -> str:
    """Changes with the function and the rest of its file, where the kernels that it calls mostly are."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return ""
    constants = [constant for constant in code.co_consts if isinstance(constant, (int, float, str))]
    digest = hashlib.sha256(code.co_code + repr((code.co_firstlineno, code.co_names, constants)).encode())
    with contextlib.suppress(OSError):
        digest.update(Path(code.co_filename).read_bytes())
    return digest.hexdigest()


def _select(keywords: Collection[str], attributes: _Attributes, **others: object) -> dict[str, object]:
    return {name: unpack_attribute(*attributes[name]) if name in attributes else others[name] for name in keywords}


def _at_build(
    function: Callable[..., Any], keywords: Collection[str], pack: Callable[[Any, int], object]
) -> Callable[..., object]:
    def callback(
        inputs: list[PackedDesc],
        outputs: list[PackedDesc],
        attributes: _Attributes,
        tactic: int,
        architecture: int,
    ) -> object:
        descs = unpack_descs(inputs)
        results = tuple(unpack_descs(outputs, descs))
        named = _select(keywords, attributes, outputs=results, tactic=tactic, architecture=architecture)
        return pack(function(*descs, **named), len(inputs) + len(outputs))

    return callback


def _at_run(function: Callable[..., Any], keywords: Collection[str]) -> Callable[..., object]:
    def callback(
        inputs: list[PackedBuffer],
        outputs: list[PackedBuffer],
        attributes: _Attributes,
        tactic: int,
        stream: int,
        scratch: PackedBuffer,
    ) -> None:
        loan = Loan()
        results = tuple(Tensor(output, loan) for output in outputs)
        named = _select(
            keywords, attributes, outputs=results, tactic=tactic, stream=stream, workspace=Tensor(scratch, loan)
        )
        try:
            if function(*(Tensor(tensor, loan) for tensor in inputs), **named) is not None:
                raise TypeError("an impl writes its results into `outputs`, and returns nothing")
        finally:
            loan.has_ended = True

    return callback


def _pack_descs(result: object, _: int) -> object:
    return [pack_desc(desc) for desc in (result if isinstance(result, (tuple, list)) else [result])]


def _pack_combinations(result: object, positions: int) -> object:
    if not isinstance(result, (tuple, list)) or not all(isinstance(item, AutoTuneCombination) for item in result):
        raise TypeError(f"autotune must return a list of AutoTuneCombination, not {result!r}")
    return [combination._pack(positions) for combination in result]


def _pack_kernel(result: Any, _: int) -> object:
    match result:
        case (str() | bytes() as name, str() | bytes() as code, KernelLaunchParams() as launch, arguments):
            geometry = [to_native(getattr(launch, field.name)) for field in dataclasses.fields(launch)]
            return name, code, geometry, [to_native(argument) for argument in arguments or ()]
    raise TypeError("aot_impl must return the kernel's name, its code, KernelLaunchParams, and the extra arguments")
