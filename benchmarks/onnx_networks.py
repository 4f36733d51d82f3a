"""A built-in network as an ONNX model, with the weights of a job that was saved."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from kernelfarm.operators.graph import Graph, Layer

_OPSET, _IR_VERSION = 17, 8


def open_session(graph: Graph, arrays: Mapping[str, Any], threads: int) -> Any:
    """The model takes "x" with its channels first, as ONNX Runtime prefers, and gives the logits."""
    nodes, constants = [], dict[str, Any]()
    for layer in graph.layers:
        steps, weights = _translate(layer, arrays)
        constants |= weights
        value = layer.inputs[0].name
        for number, (kind, extra, attributes) in enumerate(steps, 1):
            result = layer.name if number == len(steps) else f"{layer.name}.{number}"
            nodes.append(helper.make_node(kind, [value, *extra], [result], **attributes))
            value = result
    batch, h, w, c = graph.input.shape
    ends = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, c, h, w])]
    ends.append(helper.make_tensor_value_info(graph.layers[-1].name, TensorProto.FLOAT, None))
    initialisers = [numpy_helper.from_array(np.ascontiguousarray(array), name) for name, array in constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "network", ends[:1], ends[1:], initialisers),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _translate(layer: Layer, arrays: Mapping[str, Any]) -> tuple[list[tuple[str, list[str], Any]], dict[str, Any]]:
    """Return a chain of nodes, each with its inputs beyond the first and its attributes; and their constants."""
    names, others = [f"{layer.name}_w", f"{layer.name}_b"], [each.name for each in layer.inputs[1:]]
    constants = {name: arrays[name] for name in names if layer.weights}
    steps: list[tuple[str, list[str], Any]]
    if layer.kind == "concat":
        steps = [("Concat", others, {"axis": 1})]
    elif window := layer.window:
        sliding = {
            "kernel_shape": [window.kernel_h, window.kernel_w],
            "strides": [window.stride_h, window.stride_w],
            "pads": [window.pad_h, window.pad_w] * 2,
        }
        if layer.kind == "conv2d":
            constants[names[0]] = constants[names[0]].transpose(3, 2, 0, 1)
            steps = [("Conv", names, {**sliding, "group": layer.groups}), *(("Add", [skip], {}) for skip in others)]
        elif layer.kind == "max_pool":
            steps = [("MaxPool", [], sliding)]
        else:
            steps = [("AveragePool", [], {**sliding, "count_include_pad": 1})]
    else:
        by_pixel = constants[names[0]].reshape(layer.channels, *layer.inputs[0].shape[1:])
        constants[names[0]] = by_pixel.transpose(0, 3, 1, 2).reshape(layer.weights)
        steps = [("Flatten", [], {}), ("Gemm", names, {"transB": 1})]
    return steps + [("Relu", [], {})] * layer.relu, constants
