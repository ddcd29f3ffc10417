"""Seeded ONNX models that compute with the lengths of their input."""

import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

INTEGER_OPS = "Add Sub Mul Min Max Clip Div Div Mod Neg Abs Where Where Reduce"


class ShapeProgram:
    """A model of seeded arithmetic on the lengths of x. Each value has shape (1,)."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.nodes, self.constants = [], {}
        self.shape = self.add("Shape", "x")
        self.values = [self.length(axis) for axis in self.rng.choice([(0, 1), (-1, -2)])]
        for _ in range(self.rng.randint(2, 7)):
            self.values.append(self.rng.choice([self.integer, self.integer, self.real])())
        self.outputs = [self.add("Concat", *self.values, axis=0), self.consumer()]

    def add(self, op, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(value)
        return name

    def pick(self):
        return self.rng.choice(self.values[-3:])

    def length(self, axis):
        if self.rng.random() < 0.5:
            return self.add("Gather", self.shape, [axis])
        return self.add("Slice", self.shape, [axis], [axis + 1 or 2**63 - 1])

    def operand(self):
        return self.pick() if self.rng.random() < 0.5 else [self.rng.randint(-4, 6)]

    def divisor(self):
        if self.rng.random() < 0.7:
            return [self.rng.choice([-3, -2, 2, 3, 4])]
        return self.add("Add", self.add("Abs", self.pick()), [1])

    def integer(self):
        op = self.rng.choice(INTEGER_OPS.split())
        if op == "Where":
            other = self.rng.choice([self.values[0], self.operand(), [self.rng.randint(5, 12)]])
            test = self.add(self.rng.choice(["Equal", "Less", "Less"]), self.pick(), other)
            return self.add(op, test, self.operand(), self.pick())
        if op == "Reduce":
            pair = self.add("Concat", self.pick(), self.operand(), axis=0)
            return self.add(op + self.rng.choice(["Sum", "Prod", "Max"]), pair)
        if op == "Clip":
            bounds = self.add("Squeeze", self.operand()), self.rng.randint(6, 12)
            return self.add(op, self.pick(), *bounds[: self.rng.randint(1, 2)])
        if op in ("Neg", "Abs"):
            return self.add(op, self.pick())
        return self.add(op, self.pick(), self.divisor() if op in ("Div", "Mod") else self.operand())

    def real(self):
        dtype = self.rng.choice([np.float32, np.float32, np.float64])
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        x = self.add("Cast", self.pick(), to=code)
        for _ in range(self.rng.randint(0, 2)):
            other = dtype([self.rng.choice([0.5, 0.25, 1.5, 2, 3, -2, 0.6, 1 / 3, -0.7])])
            if self.rng.random() < 0.2:
                other = self.add("Cast", self.divisor(), to=code)
            x = self.add(self.rng.choice(["Mul", "Mul", "Div", "Div", "Add", "Sub"]), x, other)
        if rounding := self.rng.choice(["Floor", "Ceil", None]):
            x = self.add(rounding, x)
        return self.add("Cast", x, to=TensorProto.INT64)

    def consumer(self):
        a, b = self.values[-2:]
        small = [self.add("Mod", x, [7]) for x in (a, b)]
        match self.rng.choice(["Reshape", "Slice", "Pad", "Expand", "Range"]):
            case "Reshape":
                rows = self.add("Div", small[1], [3])  # 0 copies a length, and 2 may not fit.
                return self.add("Reshape", "x", self.add("Concat", rows, [-1], axis=0))
            case "Slice":
                return self.add("Slice", "x", a, b, [1], [self.rng.choice([1, 2, -1, -3])])
            case "Pad":
                return self.add("Pad", "x", self.add("Concat", small[0], [0, 1], small[1], axis=0))
            case "Expand":
                return self.add("Expand", "x", self.add("Concat", *small, [1, 1], axis=0))
        bounds = [self.add("Squeeze", x) for x in (small[0], self.add("Min", b, [99]))]
        return self.add("Range", *bounds, self.rng.choice([1, 2, -3]))

    def model(self):
        graph = helper.make_graph(
            self.nodes,
            "arithmetic",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", "m"])],
            list(map(helper.make_empty_tensor_value_info, self.outputs)),
            [numpy_helper.from_array(x, name) for name, x in self.constants.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
