"""Lower a TFLite file's operators, in order, into a Graph."""

from collections.abc import Sequence

from energy_profiler.errors import ProfileError
from energy_profiler.ir.builder import Builder, tensor
from energy_profiler.ir.doubts import Code
from energy_profiler.ir.graph import ACTIVATION, LITERAL, PARAMETER, ROOT_LAYER, Graph, Move, Shape, Unknown, Value
from energy_profiler.ir.inputs import Input
from energy_profiler.ir.program import VELA
from energy_profiler.lowering.constants import Numbers, Unresolved
from energy_profiler.lowering.shapes import Mismatch
from energy_profiler.readers.damage import Damaged, require
from energy_profiler.readers.fed_weights import doubt_fed_weights
from energy_profiler.readers.tflite.call import Call
from energy_profiler.readers.tflite.model import Model, Operator, checked
from energy_profiler.readers.tflite.rules import RULES
from energy_profiler.readers.tflite.sizes import SHAPE_RULES, output_numbers, output_shapes

_RUN_SUBGRAPHS = ("WHILE", "IF", "CALL", "STABLEHLO", "REDUCE_WINDOW", "custom", "builtin")


def translate(model: Model, layers: Sequence[str], inputs: Sequence[Input]) -> Graph:
    return _Translator(model).graph(layers, [one.shape for one in inputs])


class _Translator:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._builder = Builder()
        self._is_as_converted = True  # whether the inputs have the shapes that the file stores
        self._values: dict[int, Value] = {}
        self._numbers: dict[int, Numbers | None] = {}
        self._buffers: dict[tuple[int, str], Value] = {}
        self._counted: set[Value] = set()
        self._states: list[Value] = []  # kept in RAM from one inference to the next
        self._handles: dict[int, tuple[bytes, bytes]] = {}
        self._variables: dict[tuple[bytes, bytes], Value] = {}

    def graph(self, layers: Sequence[str], shapes: Sequence[Shape]) -> Graph:
        model, builder = self._model, self._builder
        inputs = [self._input(index, shape) for index, shape in zip(model.inputs, shapes, strict=True)]
        for op, name in zip(model.operators, layers, strict=True):
            builder.layer, builder.layer_types[name] = name, op.name
            start = len(builder.nodes)
            try:
                self._run(op)
            except Mismatch:
                raise ProfileError(
                    f"cannot take an input of this size, which layer {name[:80]!r} rejects; give another with --input"
                ) from None
            self._count_parameters(start)
        outputs = [self._value(index) for index in model.outputs]
        self._hold_unread_weights()
        self._doubt_other_graphs()
        declared = (model.tensors[index] for index in model.inputs)
        doubt_fed_weights(
            builder, {value: one.name for value, one in zip(inputs, declared, strict=True) if not one.free}
        )
        return builder.finish(inputs + self._states, outputs + self._states)

    def _hold_unread_weights(self) -> None:
        """Weights take flash wherever the file keeps them: in a loop, another signature or a variable's first value."""
        read = {buffer for buffer, _ in self._buffers}
        graphs = (self._model, *self._model.others)
        stored = (one for graph in graphs for one in graph.tensors if one.buffer and not one.is_index)
        unread = {one.buffer: tensor(one.shape, one.dtype, PARAMETER) for one in stored if one.buffer not in read}
        # The first value of a variable that the model writes is state, and no parameter.
        written = (value for value in self._variables.values() if self._builder.current(value) is not value)
        state = {(value.elements, value.dtype) for value in written}
        if held := tuple(value for value in unread.values() if value.elements > 1):
            self._builder.hold(ROOT_LAYER, held)
        for value in held:
            if (value.elements, value.dtype) not in state:
                self._builder.add_parameter(ROOT_LAYER, value.elements, value.dtype)

    def _doubt_other_graphs(self) -> None:
        """A subgraph that an operator runs is listed with that operator."""
        model, names = self._model, [op.name for op in self._model.operators]
        if VELA in names:
            self._builder.doubt(
                Code.LEFT_OUT,
                "Vela has compiled this file for an Ethos-U, which hides its layers in a command stream; "
                "profile the file from before Vela",
            )
        calls = any(name.startswith(_RUN_SUBGRAPHS) for name in names if name != "CALL_ONCE")
        uncalled = 0 if calls else len(model.others) - names.count("CALL_ONCE")
        if (others := max(uncalled, model.signatures - 1)) > 0:
            self._builder.doubt(
                Code.LEFT_OUT,
                f"the file has {others + 1} signatures or graphs, and only the first one's work is counted; "
                "convert each on its own to profile it",
            )

    def _input(self, index: int, shape: Shape) -> Value:
        declared = self._model.tensors[index]
        if any(size != declared.shape[axis] for axis, size in enumerate(shape) if axis not in declared.free):
            raise ProfileError(
                f"fixes its input {declared.name[:80]!r} at {list(declared.shape)}, so it cannot take {list(shape)}; "
                "leave out --input, or convert the model again at that size"
            )
        self._is_as_converted &= shape == declared.shape
        self._values[index] = tensor(shape, declared.dtype)
        return self._values[index]

    def _value(self, index: int) -> Value:
        if index not in self._values:
            self._values[index] = self._stored(index)
        return self._builder.current(self._values[index])

    def _stored(self, index: int) -> Value:
        one = self._model.tensors[index]
        if one.is_state:
            self._states.append(tensor(one.shape, one.dtype))
            return self._states[-1]
        if one.buffer is None:
            if 0 not in one.shape:
                raise Damaged(f"tensor {index} is read before anything writes it, as in a cycle")
            return tensor(one.shape, one.dtype, LITERAL)
        self._numbers[index] = one.numbers
        value = tensor(one.shape, one.dtype, LITERAL if one.is_index else PARAMETER)
        first = self._buffers.setdefault((one.buffer, one.dtype), value)
        return value if first is value else self._builder.view(first, one.shape)

    def _run(self, op: Operator) -> None:
        if op.name.startswith("custom"):
            self._give_scratch(op)
        operands = [None if index < 0 else self._value(index) for index in op.inputs]
        declared = [self._model.tensors[index] for index in op.outputs]
        results = [tensor(one.shape, one.dtype) for one in declared]
        call = Call(self._builder, operands, [self._numbers.get(index) for index in op.inputs], op.options, results)
        if any(one.free for one in declared):
            self._infer_shapes(op, call)
        outputs = self._lower(op, call)
        for index, value in zip(op.outputs, outputs, strict=True):
            if index in self._values:
                raise Damaged(f"tensor {index} is written twice, as in a cycle")
            self._values[index] = value
        if outputs and outputs[0].role < ACTIVATION:
            self._numbers[op.outputs[0]] = output_numbers(op.name, call)

    def _give_scratch(self, op: Operator) -> None:
        """An accelerator's operator is handed working memory that nothing has written."""
        for index in op.inputs:
            one = self._model.tensors[index]
            if index >= 0 and index not in self._values and one.buffer is None and not one.is_state:
                self._values[index] = tensor(one.shape, one.dtype)
                self._states.append(self._values[index])

    def _infer_shapes(self, op: Operator, call: Call) -> None:
        """Work out the outputs' free sizes, for which the file stores 1 whatever the true size is."""
        layer = f"layer {self._builder.layer[:80]!r}"
        try:
            shapes = output_shapes(op.name, call)
        except Unresolved:
            if self._is_as_converted and all(self._model.tensors[index].free in ((), (0,)) for index in op.outputs):
                # A known operator that has no shape rule passes its batch on.
                if op.name != VELA and (op.name not in RULES or op.name in SHAPE_RULES):
                    self._builder.doubt(
                        Code.DATA_DEPENDENT,
                        f"the first size of what {layer} ({op.name[:80]!r}) returns is only known as it runs, "
                        "and is taken as 1; convert it again with fixed sizes",
                    )
                return
            raise ProfileError(
                f"has sizes that are only known as it runs, first in {layer} ({op.name[:80]!r}); "
                "convert it again with a fixed input size"
            ) from None
        require(len(shapes) == len(op.outputs), f"{op.name} has the wrong outputs")
        for shape, one in zip(shapes, (self._model.tensors[index] for index in op.outputs), strict=True):
            fixed = (axis for axis in range(len(shape)) if axis not in one.free)
            if len(shape) != len(one.shape) or any(shape[axis] != one.shape[axis] for axis in fixed):
                raise Mismatch
        call.results = [tensor(checked(shape), like.dtype) for shape, like in zip(shapes, call.results, strict=True)]

    def _lower(self, op: Operator, call: Call) -> Sequence[Value]:
        if op.name in ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
            return self._variable(op, call)
        if op.name == "CALL_ONCE":  # sets up variables and tables before the first inference
            return ()
        outputs = RULES[op.name](call) if op.name in RULES else None
        if outputs is not None:
            return (outputs,) if isinstance(outputs, Value) else outputs
        # An unknown operator may keep state or draw random numbers, so it is listed even if its operands are constants.
        if any(value.role == ACTIVATION for value in call.present()):
            return self._builder.emit_many(Unknown(op.name), call.present(), call.results)
        self._builder.list_unseen(op.name)
        return call.results

    def _variable(self, op: Operator, call: Call) -> Sequence[Value]:
        builder = self._builder
        if op.name == "VAR_HANDLE":
            self._handles[op.outputs[0]] = (call.option("Container"), call.option("SharedName"))
            return (tensor((), call.dtype, LITERAL),)
        require(op.inputs[0] in self._handles, "a variable has no handle")
        key = self._handles[op.inputs[0]]
        like = call.results[0] if op.name == "READ_VARIABLE" else call[1]
        if key not in self._variables:
            self._variables[key] = tensor(like.shape, like.dtype)
            self._states.append(self._variables[key])
        variable = self._variables[key]
        held = builder.current(variable)
        if op.name == "READ_VARIABLE":
            return (builder.emit(Move("copy"), (held,), like.shape, like.dtype),)
        builder.overwrite(variable, builder.emit(Move("update"), (held, like), held.shape, held.dtype))
        return ()

    def _count_parameters(self, start: int) -> None:
        """A weight is in the row of the first layer that reads it, in the dtype that it is stored in."""
        for node in self._builder.nodes[start:]:
            for stored in (value.storage for value in node.inputs):
                if stored.role == PARAMETER and stored not in self._counted:
                    self._counted.add(stored)
                    self._builder.add_parameter(node.layer, stored.elements, stored.dtype)
