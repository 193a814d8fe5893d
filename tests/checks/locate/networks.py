"""Small ONNX networks, written node by node."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, TOKENS, BLOCKS = 32, 12, 3


class Network:
    def __init__(self, dtype="float32"):
        self.dtype = np.dtype(dtype)
        self.nodes, self.weights = [], {}

    def op(self, kind, name, *inputs, **attributes):
        """An input that is no name becomes a weight. The node and its result share `name`."""
        names = []
        for place, value in enumerate(inputs):
            if not isinstance(value, str):
                array = np.asarray(value)
                value = f"{name}.{place}"
                self.weights[value] = array.astype(self.dtype) if array.dtype == float else array
            names.append(value)
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def cast(self, name, x, dtype):
        return self.op("Cast", name, x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def save(self, path, *outputs, opset=21, shape=None, **options):
        def declared(name):
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        graph = helper.make_graph(
            self.nodes, "g", [declared("x")], [*map(declared, outputs)], weights
        )
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ours", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path, **options)
        return path


def transformer(path, dtype="float32", change=None, **options):
    """`change` maps a node's name to `function(network, kind, name, *inputs, **attributes)`."""
    network, random = Network(dtype), np.random.default_rng(0)

    def op(kind, name, *inputs, **attributes):
        return (change or {}).get(name, Network.op)(network, kind, name, *inputs, **attributes)

    def linear(name, x):
        product = op("MatMul", name, x, random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)))
        return op("Add", f"{name}.bias", product, random.normal(0, 0.1, WIDTH))

    x = network.cast("enter", "x", dtype)
    mask = np.triu(np.full((TOKENS, TOKENS), -1e4), 1)
    for block in range(BLOCKS):
        y = op("LayerNormalization", f"{block}.norm", x, random.normal(1, 0.1, WIDTH))
        q, k, v = (linear(f"{block}.{part}", y) for part in "qkv")
        scores = op(
            "MatMul", f"{block}.scores", q, op("Transpose", f"{block}.t", k, perm=[0, 2, 1])
        )
        scores = op("Add", f"{block}.mask", op("Mul", f"{block}.scale", scores, 0.25), mask)
        mixed = op("MatMul", f"{block}.mix", op("Softmax", f"{block}.softmax", scores), v)
        x = op("Add", f"{block}.attended", x, mixed)
        hidden = op("Gelu", f"{block}.gelu", linear(f"{block}.up", x))
        x = op("Add", f"{block}.out", x, linear(f"{block}.down", hidden))
    return network.save(path, network.cast("y", x, "float32"), **options)


def with_attributes(**changed):
    return lambda network, *node, **attributes: network.op(*node, **attributes | changed)


def with_weight(function):
    def change(network, kind, name, x, weight):
        return network.op(kind, name, x, function(weight))

    return change


def left_out(network, kind, name, x, *others):
    return x


def rename(path):
    """Number every node and inner tensor, so that names tell nothing. Returns the new names."""
    model = onnx.load(path)
    names = {"": "", "x": "x", "y": "y"}
    for weight in model.graph.initializer:
        weight.name = names.setdefault(weight.name, f"t{len(names)}")
    for node in model.graph.node:
        node.input[:] = [names[name] for name in node.input]
        node.output[:] = [names.setdefault(name, f"t{len(names)}") for name in node.output]
        node.name = node.output[0]
    del model.graph.value_info[:]
    onnx.save(model, path)
    return names


def write_samples(folder, count=1, shape=(1, TOKENS, WIDTH)):
    folder.mkdir()
    for number in range(count):
        sample = np.random.default_rng(100 + number).normal(size=shape)
        np.save(folder / f"{number}.npy", sample.astype(np.float32))
    return folder
