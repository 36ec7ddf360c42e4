"""A model as an ONNX graph of standard operators and plain tensors. It computes in float64."""

from functools import reduce
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from unlogit.exports.outputs import build_erfc_series, build_output_computation
from unlogit.inputs.input import Input
from unlogit.models.expressions import Apply, Expression, Read, Variable
from unlogit.models.factors.interface import build_term_expression
from unlogit.models.model import Model

# The first operator set in which Equal compares text, and the file version that goes with it.
_OPSET, _IR_VERSION = 19, 9
_OPERATORS = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    "<": "Less",
    "<=": "LessOrEqual",
    "and": "And",
    "if": "Where",
    "exp": "Exp",
    "ln": "Log",
    "floor": "Floor",
    "power": "Pow",
    "sin": "Sin",
}


def encode_model(model: Model, description: str, is_float32: bool = False) -> bytes:
    """Numeric inputs are float32 if `is_float32` is set or the example rows were float32, and otherwise float64."""
    graph = _GraphBuilder(model, is_float32 or bool(model.schema.float32_mask.all()))
    computation, scores = build_output_computation(model), graph.add_scores()
    for index, score in enumerate(computation.scores):
        graph.tensor_names[score] = graph.gather_columns(scores, [index])
    for step, value in computation.steps.items():
        graph.tensor_names[step] = graph.add_expression(value)
    values = graph.add_node("Concat", *map(graph.add_expression, computation.values), axis=1)
    answers, column_count = values, len(computation.values)
    if computation.answers is not computation.values:
        answers = graph.add_node("Concat", *map(graph.add_expression, computation.answers), axis=1)
    if model.family.output_kind == "numbers":
        graph.add_output("prediction", answers, TensorProto.DOUBLE, [column_count])
    else:
        classes = model.classes_
        classes = classes if classes.dtype.kind in "ifb" else np.array(list(map(str, classes)), dtype=object)
        predicted_index = graph.add_node("ArgMax", values, axis=1, keepdims=0)
        is_invalid = graph.add_node("IsNaN", graph.add_node("ReduceSum", scores, graph.add_constant([1]), keepdims=0))
        label_index = graph.add_node("Where", is_invalid, graph.add_constant(len(classes)), predicted_index)
        classes = _append_invalid_label(classes)
        label = graph.add_node("Gather", graph.add_constant(classes), label_index)
        graph.add_output("label", label, helper.np_dtype_to_tensor_dtype(classes.dtype), [])
        if model.family.output_kind == "probabilities":
            graph.add_output("probabilities", answers, TensorProto.DOUBLE, [column_count])
    onnx_model = helper.make_model(
        helper.make_graph(graph.nodes, "unlogit", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="unlogit",
        doc_string=description,
    )
    return bytes(onnx_model.SerializeToString())


def encode_model_float32(model: Model, description: str) -> bytes:
    return encode_model(model, description, is_float32=True)


def _append_invalid_label(classes: Any) -> Any:
    """Append the label for an invalid row. Boolean classes become 0 and 1, so that -1 can be that label."""
    if classes.dtype.kind in "ib":
        return np.append(classes, min(classes.astype(np.int64).min(), 0) - 1)
    return np.append(classes, np.nan if classes.dtype.kind == "f" else "<invalid>")


def _has_text_levels(item: Input) -> bool:
    return any(isinstance(level, str) for level in item.levels)


class _GraphBuilder:
    """Every value is a column, of shape (rows, 1). Methods return the name of the tensor that they add."""

    def __init__(self, model: Model, is_float32: bool) -> None:
        self.model, self.schema_inputs = model, model.schema.inputs
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.tensor_names: dict[Expression, str] = {}
        self.text_tensors: dict[int, str] = {}
        self.name_counter = count()
        self.numeric_indices = [index for index, item in enumerate(self.schema_inputs) if not _has_text_levels(item)]
        self.matrix_columns = {index: column for column, index in enumerate(self.numeric_indices)}
        self.input_matrix = self.add_inputs(TensorProto.FLOAT if is_float32 else TensorProto.DOUBLE)

    def add_inputs(self, float_type: int) -> str:
        """Declare the graph's inputs and return the numeric ones as one float64 matrix.

        If any input has text levels, each input is a separate tensor.
        """
        if len(self.numeric_indices) == len(self.schema_inputs):
            return self.add_node(
                "Cast", self.add_input("X", float_type, len(self.schema_inputs)), to=TensorProto.DOUBLE
            )
        columns = []
        for index, item in enumerate(self.schema_inputs):
            if _has_text_levels(item):
                self.text_tensors[index] = self.add_input(item.name, TensorProto.STRING, 1)
                continue
            native_type = {"integer": TensorProto.INT64, "boolean": TensorProto.BOOL}.get(item.kind, float_type)
            element_type = float_type if item.missing else native_type
            if item.dtype == "float32":
                element_type = TensorProto.FLOAT
            columns.append(self.add_node("Cast", self.add_input(item.name, element_type, 1), to=TensorProto.DOUBLE))
        return self.add_node("Concat", *columns, axis=1) if columns else ""

    def add_input(self, name: str, element_type: int, column_count: int) -> str:
        name = name or self.get_unique_name("input")
        self.inputs.append(helper.make_tensor_value_info(name, element_type, ["rows", column_count]))
        return name

    def add_output(self, name: str, tensor: str, element_type: int, shape: list[int]) -> None:
        name = self.get_unique_name(name)
        self.nodes.append(helper.make_node("Identity", [tensor], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, element_type, ["rows", *shape]))

    def get_unique_name(self, name: str) -> str:
        return self.get_unique_name(f"{name}_") if name in self.model.schema.input_indices else name

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self.get_unique_name(f"{operator}_{next(self.name_counter)}")
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_constant(self, values: Any) -> str:
        name = self.get_unique_name(f"constant_{next(self.name_counter)}")
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def gather_columns(self, matrix: str, columns: list[int]) -> str:
        return self.add_node("Gather", matrix, self.add_constant(np.array(columns, dtype=np.int64)), axis=1)

    def add_scores(self) -> str:
        """Return shape (rows, scores). Terms that are raw inputs share one Gather node, however many there are."""
        model = self.model
        is_raw_input = (model.terms.raw_input_indices >= 0) & ~model.schema.may_be_missing[
            model.terms.raw_input_indices
        ]
        columns = [
            self.add_expression(build_term_expression(model.terms.items[i], model.schema))
            for i in np.flatnonzero(~is_raw_input).tolist()
        ]
        if is_raw_input.any():
            raw_columns = [self.matrix_columns[index] for index in model.terms.raw_input_indices[is_raw_input]]
            columns.append(self.gather_columns(self.input_matrix, raw_columns))
        slopes = model.weights[:, 1:][:, np.argsort(is_raw_input, kind="stable")].T
        terms = self.add_node("Concat", *columns, self.add_validity_column(), axis=1)
        scores = self.add_node("MatMul", terms, self.add_constant(np.vstack([slopes, np.ones(len(model.weights))])))
        scores = self.add_node("Add", scores, self.add_constant(model.weights[:, 0]))
        # An infinite score, as from the logarithm of 0, becomes NaN.
        return self.add_node("Add", scores, self.add_node("Sub", scores, scores))

    def add_validity_column(self) -> str:
        """Return a column that is 0 for a valid row and NaN for an invalid one."""
        parts = []
        if self.numeric_indices:
            may_be_missing = self.add_constant(self.model.schema.may_be_missing[self.numeric_indices])
            zeros = self.add_node("Sub", self.input_matrix, self.input_matrix)
            is_allowed_missing = self.add_node("And", may_be_missing, self.add_node("IsNaN", self.input_matrix))
            zeros = self.add_node("Where", is_allowed_missing, self.add_expression(0.0), zeros)
            parts.append(self.add_node("ReduceSum", zeros, self.add_constant([1])))
        for index, item in enumerate(self.schema_inputs):
            if item.kind in ("categorical", "boolean"):
                level_tests = [Read("level", index, code) for code in range(len(item.levels) or 2)]
                if item.missing:
                    level_tests.append(Read("missing", index))
                is_known_level = reduce(lambda a, b: self.add_node("Or", a, b), map(self.add_expression, level_tests))
                parts.append(
                    self.add_node("Where", is_known_level, self.add_expression(0.0), self.add_constant(np.nan))
                )
        return reduce(lambda a, b: self.add_node("Add", a, b), parts)

    def add_expression(self, expression: Expression) -> str:
        if expression not in self.tensor_names:
            assert not isinstance(expression, Variable), f"variable {expression.name} is used before its definition"
            if isinstance(expression, Apply):
                self.tensor_names[expression] = self.add_operation(expression)
            elif isinstance(expression, Read):
                self.tensor_names[expression] = self.add_input_read(expression)
            else:
                self.tensor_names[expression] = self.add_constant(expression)
        return self.tensor_names[expression]

    def add_operation(self, call: Apply) -> str:
        if call.operator == "erfc":
            return self.add_expression(build_erfc_series(call.arguments[0]))
        operator, parts = _OPERATORS[call.operator], list(map(self.add_expression, call.arguments))
        if call.operator in ("+", "*", "and"):
            return reduce(lambda a, b: self.add_node(operator, a, b), parts)
        return self.add_node(operator, *parts)

    def add_input_read(self, read: Read) -> str:
        item = self.schema_inputs[read.input_index]
        if read.input_index in self.text_tensors:
            text = "" if read.kind == "missing" else str(item.levels[int(read.code)])
            return self.add_node(
                "Equal", self.text_tensors[read.input_index], self.add_constant(np.array([text], dtype=object))
            )
        if read.kind == "number":
            return self.gather_columns(self.input_matrix, [self.matrix_columns[read.input_index]])
        number = self.add_expression(Read("number", read.input_index))
        if read.kind == "missing":
            return self.add_node("Not", self.add_node("Equal", number, number))
        return self.add_node("Equal", number, self.add_expression(float(item.decode_value(read.code) or 0)))
