"""What the emitting API means to TorchDynamo, the tracer of torch.compile and strict export.

Dynamo cannot look into native functions, and would end its graph at each. It traces these
stand-ins instead, which record nothing and so leave nothing in the graph.

`enabled` is false in compiled code, so a costly field under it stays out of the graph. `flush`,
`add_callback`, and the end of an operation that began outside break the graph, and then run. With
PyTorch 2.6, so do a decorated generator and a span that was made outside. Non-strict export,
torch.fx and torch.jit.trace run the Python code as they trace it, and so record that one run.
"""

from typing import Any

from hrrstream import _producer


def _nothing(*args: Any, **fields: Any) -> None:
    return None


def _zero(*args: Any, **fields: Any) -> int:
    return 0


def _false(*args: Any, **fields: Any) -> bool:
    return False


def _no_digest(*args: Any, **fields: Any) -> str:
    return ""


def _unrecorded(*args: Any, **fields: Any) -> "Unrecorded":
    return Unrecorded()


def _span(*args: Any, **fields: Any) -> Any:
    return args[0] if args and callable(args[0]) else Unrecorded()


class Unrecorded:
    """A span, an operation or an external id from compiled code, which may also return it."""

    id = 0
    token = ""
    external = None
    set = link = end = release = _suspend = _resume = staticmethod(_nothing)
    retain = staticmethod(_false)
    _for_generator = staticmethod(_unrecorded)

    def __enter__(self) -> "Unrecorded":
        return self

    def __exit__(self, *details: object) -> None:
        return None

    def __call__(self, function: Any) -> Any:
        return function

    def __index__(self) -> int:
        return 0


def register(dynamo: Any) -> None:
    stand_ins: dict[Any, Any] = {
        _producer.span: _span,
        _producer.begin: _unrecorded,
        _producer.current: _unrecorded,
        _producer.external_id: _unrecorded,
        _producer.mark: _nothing,
        _producer.counter: _nothing,
        _producer.link: _nothing,
        _producer.record: _zero,
        _producer.enabled: _false,
        _producer.Span.set: _nothing,
        _producer.Operation.set: _nothing,
        _producer.SpanRef.link: _nothing,
    }
    for function, stand_in in stand_ins.items():
        dynamo.substitute_in_graph(function, skip_signature_check=True)(stand_in)
    # These functions need to run only once, so Dynamo really calls them while it compiles.
    for function, stand_in in {_producer.blob: _no_digest, _producer.name_thread: _nothing}.items():
        dynamo.substitute_in_graph(
            function, skip_signature_check=True, can_constant_fold_through=True
        )(stand_in)
    _register_blocks(dynamo)


def _register_blocks(dynamo: Any) -> None:
    """Dynamo has no public way to describe a `with` block.

    It gives up a whole function whose graph breaks inside one that it does not know, and it cannot
    enter one whose methods are native.
    """
    variables = dynamo.variables
    blocks, builder = variables.ctx_manager, variables.builder
    guards = dynamo.guards.GuardBuilder

    class MadeInside(blocks.ContextWrappingVariable):  # type: ignore[misc, name-defined]
        def enter(self, tx: Any) -> Any:
            return self

        def exit(self, tx: Any, *details: Any) -> Any:
            return variables.ConstantVariable.create(None)

        def module_name(self) -> str:
            return __name__

        def fn_name(self) -> str:
            return Unrecorded.__name__

        def python_type(self) -> type:
            return Unrecorded

        def var_getattr(self, tx: Any, name: str) -> Any:
            if name.startswith("__") or not hasattr(Unrecorded, name):
                return super().var_getattr(tx, name)
            return builder.SourcelessBuilder.create(tx, getattr(Unrecorded, name))

        def call_method(self, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
            if name in ("__enter__", "__exit__"):
                return self if name == "__enter__" else self.exit(tx)
            if name.startswith("__") or not hasattr(Unrecorded, name):
                return super().call_method(tx, name, args, kwargs)
            return self.var_getattr(tx, name).call_function(tx, args, kwargs)

        def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
            return args[0]

    class MadeOutside(blocks.GenericContextWrappingVariable):  # type: ignore[misc, name-defined]
        """The program's own object, which has to come out of compiled code as it went in."""

        def enter(self, tx: Any) -> Any:
            return self

        def exit(self, tx: Any, *details: Any) -> Any:
            tx.active_generic_context_managers.pop()
            return variables.ConstantVariable.create(None)

    def wrap_class(wrapper: Any, value: Any) -> Any:
        wrapper.install_guards(guards.ID_MATCH)
        return variables.LambdaVariable(lambda: MadeInside(None), source=wrapper.source)

    def wrap_object(wrapper: Any, value: Any) -> Any:
        wrapper.install_guards(guards.TYPE_MATCH)
        return MadeOutside(value, source=wrapper.source)

    by_id = builder.VariableBuilder._id_dispatch()
    by_id[id(Unrecorded)] = wrap_class
    by_type = builder.VariableBuilder._type_dispatch()
    by_type[_producer.Span] = by_type[type(_producer.external_id(None))] = wrap_object
