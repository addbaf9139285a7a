"""Under `torch.compile`, a redirected call goes where it does in eager mode."""

from types import FunctionType
from typing import Any

from torch_vk._patches.imports import when_imported
from torch_vk._patches.patching import Function, wrap
from torch_vk._redirect.calls import is_redirected, routes

# Asked once, while tracing. Their answers never change, or only with autocast, which Dynamo guards.
_QUERIES = """
    is_autocast_enabled get_autocast_dtype get_autocast_gpu_dtype is_available is_built is_initialized
    device_count is_bf16_supported get_device_capability get_device_properties
""".split()


def _comes_from_outside(tx: Any) -> bool:
    return is_redirected(tx.f_globals.get("__name__", ""))


def _call(original: Function, traced: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    """The function itself looks at its caller's frame, which Dynamo does not make."""
    from torch._dynamo import bytecode_transformation, variables

    function = traced.fn if isinstance(traced, variables.UserFunctionVariable) else traced.value
    if not isinstance(function, FunctionType) or function not in routes:
        return original(traced, tx, args, kwargs)
    target = routes[function][_comes_from_outside(tx)]
    if function.__name__ in _QUERIES:
        name = bytecode_transformation.unique_id(function.__name__)
        return variables.functions.invoke_and_store_as_constant(tx, target, name, args, kwargs)
    if function.__name__ == "get_device_module":  # Dynamo cannot store a module as a constant
        module = target(*(it.as_python_constant() for it in (*args, *kwargs.values())))
        return variables.VariableTracker.build(tx, module, tx.import_source(module.__name__))
    return variables.VariableTracker.build(tx, target).call_function(tx, args, kwargs)


def _route_calls(dynamo: Any) -> None:
    variables = dynamo.variables
    for kind in ("UserFunctionVariable", "TorchInGraphFunctionVariable", "SkipFunctionVariable"):
        wrap(getattr(variables, kind), "call_function")(_call)

    @wrap(variables.TensorVariable, "method_attr_is_cuda")
    def is_cuda(original: Function, tensor: Any, tx: Any) -> Any:
        if tensor.device is not None and _comes_from_outside(tx):
            return variables.ConstantVariable.create(tensor.device.type == "vk")
        return original(tensor, tx)


def install() -> None:
    when_imported("torch._dynamo")(_route_calls)
