from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, SupportsIndex

import tiercel
from tiercel.compat import _device
from tiercel.compat.tensorrt._callbacks import IProfiler
from tiercel.compat.tensorrt._inspector import layer_name
from tiercel.compat.tensorrt._logger import ILogger, logged, refusal
from tiercel.compat.tensorrt._types import Dims, Scoped

_ALIGNMENT = 256


class _Engine(Protocol):
    """What a context needs of the `ICudaEngine` that makes it."""

    _engine: tiercel.Engine
    _logger: ILogger

    @property
    def _description(self) -> dict[str, Any]: ...
    def _find(self, name: str) -> tiercel.TensorInfo: ...
    def _name_of(self, binding: int | str) -> str: ...
    def _check_profile(self, index: int) -> int: ...
    @property
    def num_optimization_profiles(self) -> int: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[str]: ...


class IOutputAllocator:
    """Subclass it to give memory to an output whose size is known only after the run."""

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> SupportsIndex | None:
        raise NotImplementedError("an IOutputAllocator must define reallocate_output or reallocate_output_async")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> SupportsIndex | None:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        """Hears the output's real shape."""


class IExecutionContext(Scoped):
    def __init__(self, engine: _Engine) -> None:
        self.engine, self.name, self._profile = engine, "", 0
        self.profiler: IProfiler | None = None
        self.enqueue_emits_profile = True
        self.device_memory, self.nvtx_verbosity, self.debug_sync = 0, None, False
        self._logger, self._device = engine._logger, engine._engine.device
        self._context = engine._engine.create_context()
        self._addresses: dict[str, int] = {}
        self._allocators: dict[str, IOutputAllocator] = {}
        self._shapes = {x.name: x.shape for x in engine._engine.inputs if x.has_rank and -1 not in x.shape}
        self._bound_outputs: set[str] = set()
        self._data_dependent: set[str] = set()
        self._late_outputs: list[str] | None = None
        """Those that are copied out after the run. None until what has been set is bound."""

    def __setattr__(self, name: str, value: object) -> None:
        """An option that it does not know is refused."""
        if not name.startswith("_") and "_late_outputs" in vars(self):
            getattr(self, name)
        super().__setattr__(name, value)

    def set_input_shape(self, name: str, shape: Iterable[SupportsIndex]) -> bool:
        dims = tuple(Dims(shape))
        with logged(self._logger):
            if self._shapes.get(self.engine._find(name).name) != dims:
                self._context.set_shape(name, dims)
                self._shapes[name], self._late_outputs = dims, None
            return True
        return False

    def get_tensor_shape(self, name: str) -> Dims:
        with logged(self._logger):
            info = self.engine._find(name)
            return Dims(self._context.shape(name) if info.is_input or not self._unshaped() else info.shape)
        return Dims()

    def get_tensor_strides(self, name: str) -> Dims:
        shape = self.get_tensor_shape(name)
        return Dims(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))

    def update_device_memory_size_for_shapes(self) -> int:
        return int(self.engine._description["context_bytes"])

    def infer_shapes(self) -> list[str]:
        """The inputs that still need a shape."""
        return self._unshaped()

    def get_max_output_size(self, name: str) -> int:
        with logged(self._logger):
            info = self.engine._find(name)
            if info.is_input:
                raise refusal(f"'{name}' is not an output")
            if not self._unshaped() and not self._is_late(name):
                return math.prod(self._context.shape(name)) * info.dtype.itemsize
            most = next(out["most_bytes"] for out in self.engine._description["outputs"] if out["name"] == name)
            if most is None:
                raise refusal(f"nothing bounds the size of '{name}'; use set_output_allocator")
            return int(most)
        return -1

    def set_tensor_address(self, name: str, memory: SupportsIndex) -> bool:
        address = operator.index(memory)
        with logged(self._logger):
            if self._addresses.get(self.engine._find(name).name) != address:
                self._addresses[name], self._late_outputs = address, None
            return True
        return False

    def get_tensor_address(self, name: str) -> int:
        with logged(self._logger):
            return self._addresses.get(self.engine._find(name).name, 0)
        return 0

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator) -> bool:
        with logged(self._logger):
            if self.engine._find(name).is_input:
                raise refusal(f"'{name}' is not an output")
            self._allocators[name], self._late_outputs = output_allocator, None
            return True
        return False

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(name)

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        self.active_optimization_profile = profile_index
        return True

    @property
    def active_optimization_profile(self) -> int:
        return self._profile

    @active_optimization_profile.setter
    def active_optimization_profile(self, index: int) -> None:
        """The engine covers all profiles at once, so this only says which of TensorRT 8's bindings count."""
        self._profile = self.engine._check_profile(index)

    def report_to_profiler(self) -> bool:
        """Times the kernels one by one, on the inputs that are set, in a run of its own."""
        if self.profiler is None:
            return True
        with logged(self._logger):
            self._bind()
            inputs = {name: self._view(name, self._addresses[name], shape) for name, shape in self._shapes.items()}
            for kernel in tiercel.profile(self.engine._engine, inputs, runs=1)["kernels"]:
                self.profiler.report_layer_time(layer_name(kernel), kernel["microseconds"] / 1e3)
            return True
        return False

    def execute_async_v3(self, stream_handle: int) -> bool:
        return self._execute(operator.index(stream_handle), wait=False)

    # TensorRT 8's names.

    def set_binding_shape(self, binding: int, shape: Iterable[SupportsIndex]) -> bool:
        return self.set_input_shape(self.engine._name_of(binding), shape)

    def get_binding_shape(self, binding: int) -> Dims:
        return self.get_tensor_shape(self.engine._name_of(binding))

    def get_strides(self, binding: int) -> Dims:
        return self.get_tensor_strides(self.engine._name_of(binding))

    @property
    def all_binding_shapes_specified(self) -> bool:
        return not self._unshaped()

    @property
    def all_shape_inputs_specified(self) -> bool:
        return True

    def execute_async_v2(
        self, bindings: Sequence[SupportsIndex], stream_handle: int, input_consumed: None = None
    ) -> bool:
        if input_consumed is not None:
            self._logger.log(self._logger.ERROR, "input_consumed is not supported; record an event after the run")
            return False
        return self._set_addresses(bindings) and self.execute_async_v3(stream_handle)

    def execute_v2(self, bindings: Sequence[SupportsIndex]) -> bool:
        return self._set_addresses(bindings) and self._execute(0, wait=True)

    def _set_addresses(self, bindings: Sequence[SupportsIndex]) -> bool:
        count = len(self.engine)
        if len(bindings) > count and len(bindings) == count * self.engine.num_optimization_profiles:
            bindings = bindings[count * self._profile :][:count]
        if len(bindings) != count:
            problem = f"the engine has {len(self.engine)} bindings, and {len(bindings)} were given"
            self._logger.log(self._logger.ERROR, problem)
            return False
        return all(map(self.set_tensor_address, self.engine, bindings))

    def _unshaped(self) -> list[str]:
        return [x.name for x in self.engine._engine.inputs if x.name not in self._shapes]

    def _is_late(self, name: str) -> bool:
        """Whether an output's shape is known only after the run. The inputs must have their shapes."""
        if self.engine._description["compiled_at_first_use"] or -1 in self._context.shape(name):
            self._data_dependent.add(name)  # After a run, the context gives that run's shape instead.
        return name in self._data_dependent

    def _execute(self, handle: int, wait: bool) -> bool:
        try:
            late_outputs = self._bind() if self._late_outputs is None else self._late_outputs
            if handle == 0 and self._device == "cpu":
                _device.default_stream("cpu")
                wait = True
            done = self._context.enqueue(handle)
            for name in late_outputs:
                self._deliver(name, handle)
            is_profiled = self.profiler is not None and (wait or self.enqueue_emits_profile)
            if wait or is_profiled:
                done.wait()
        except tiercel.Error as error:
            self._logger.log(self._logger.ERROR, str(error))
            return False
        return not is_profiled or self.report_to_profiler()

    def _bind(self) -> list[str]:
        engine = self.engine._engine
        if unshaped := self._unshaped():
            raise refusal(f"input '{unshaped[0]}' has no shape; call set_input_shape or set_binding_shape")
        for info in engine.inputs + engine.outputs:
            if info.name not in self._addresses and info.name not in self._allocators:
                raise refusal(f"'{info.name}' has no address; call set_tensor_address")

        if self._bound_outputs & self._allocators.keys():  # An output cannot be unbound.
            self._context, self._bound_outputs = engine.create_context(), set()
        for info in engine.inputs:
            self._context.bind(info.name, self._view(info.name, self._addresses[info.name], self._shapes[info.name]))
        late_outputs = []
        for name in (info.name for info in engine.outputs if info.name not in self._shapes):
            if self._is_late(name) or name in self._allocators:
                late_outputs.append(name)
            else:
                self._context.bind(name, self._view(name, self._addresses[name], self._context.shape(name)))
                self._bound_outputs.add(name)
        self._late_outputs = late_outputs
        return late_outputs

    def _deliver(self, name: str, handle: int) -> None:
        result, address = self._context.output(name), self._addresses.get(name, 0)
        if allocator := self._allocators.get(name):
            request = (name, address, max(result.nbytes, 1), _ALIGNMENT)
            if hasattr(allocator, "reallocate_output_async"):
                memory = allocator.reallocate_output_async(*request, handle)
            else:
                memory = allocator.reallocate_output(*request)
            if memory is None or not (address := operator.index(memory)):
                raise refusal(f"the allocator of '{name}' gave no memory")
            allocator.notify_shape(name, Dims(result.shape))
        # This waits, because the next run overwrites the result and may be on another stream.
        tiercel.Stream(self._device, handle=handle).copy(self._view(name, address, result.shape), result).wait()

    def _view(self, name: str, address: int, shape: Sequence[int]) -> tiercel.Tensor:
        return _device.view(address, shape, self.engine._find(name).dtype, self._device, f"'{name}'")
