"""Whether a step could be captured as a CUDA graph, found without a GPU.

Compile on `Workspace("pytorch", "meta")`, feed the inputs, and call `assert_capturable(program.run)`.
"""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten

READ_BACKS = {"item", "tolist", "numpy", "cpu", "__array__", "__bool__", "__int__", "__float__", "__index__"}
UPLOADS = {"tensor", "as_tensor", "asarray", "new_tensor"}
# Their CUDA kernels wait for the device, though their tags do not say so.
WAITING = {
    aten.masked_fill.Tensor,
    aten.masked_fill_.Tensor,
    aten.index_fill.int_Tensor,
    aten.index_fill_.int_Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten.histc.default,
    aten.multinomial.default,
    aten._linalg_check_errors.default,
}


class NotCapturable(AssertionError):
    pass


class _Functions(TorchFunctionMode):
    """What never reaches an operator on the meta device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in READ_BACKS:
            raise NotCapturable(f"{name} reads back to the host")
        if name in UPLOADS:
            raise NotCapturable(f"{name} uploads from the host")
        return function(*args, **kwargs or {})


class Watcher(TorchDispatchMode):
    """Sees each ATen operator, without the seconds that it takes to import torch's compiler."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False


class _Operators(Watcher):
    def __init__(self):
        super().__init__()
        self.launches, self.outside = [], []
        self._names = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if torch.Tag.dynamic_output_shape in operator.tags:
            raise NotCapturable(f"the shape that {operator} gives depends on the data")
        if torch.Tag.data_dependent_output in operator.tags or operator in WAITING:
            raise NotCapturable(f"{operator} reads back to the host")
        if any(tensor.device.type != "meta" for tensor in _tensors((args, kwargs))):
            raise NotCapturable(f"{operator} takes a host tensor")
        if kwargs.get("device", torch.device("meta")).type != "meta":
            raise NotCapturable(f"{operator} makes a host tensor")
        self.launches.append((operator, tree_map(self._describe, (args, kwargs))))
        result = operator(*args, **kwargs)
        for tensor in _tensors(result):
            if tensor.device.type != "meta":
                raise NotCapturable(f"{operator} makes a host tensor")
            self._names.setdefault(tensor.untyped_storage(), f"temporary {len(self._names)}")
        return result

    def _describe(self, x):
        """Memory from before the step is told by its identity, as a graph tells it by its address."""
        if not isinstance(x, torch.Tensor):
            return repr(x)
        storage = x.untyped_storage()
        return repr((self._names.setdefault(storage, id(storage)), x.shape, x.stride(), x.storage_offset(), x.dtype))


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def assert_capturable(step, repeatable=True):
    """Runs `step` once to warm up, then watches it. Gives the ATen operators that it called.

    If `repeatable`, a further run must launch the same, on the same memory and with the same numbers, as a replay
    would. A step that feeds another batch each time is not.
    """
    step()
    runs = [_Operators() for _ in range(1 + repeatable)]
    for run in runs:
        with _Functions(), run:
            step()
    if not runs[0].launches:
        raise NotCapturable("the step called no operator on the device")
    for first, second in zip([*runs[0].launches, None], [*runs[-1].launches, None], strict=False):
        if first != second:
            raise NotCapturable(f"the step changes from run to run: {first} became {second}")
    return [operator for operator, _ in runs[0].launches]
