"""Single nodes with seeded random settings, in the opsets where their meaning changed."""

import random

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ferrule as fr

ROUNDS = 8


class Draw(random.Random):
    def floats(self, *shape):
        return np.random.default_rng(self.randrange(2**32)).standard_normal(shape, np.float32)

    def integers(self, low, high, *shape, dtype=np.int64):
        return np.random.default_rng(self.randrange(2**32)).integers(low, high, shape, dtype)

    def ints(self, low, high, count):
        return [self.randint(low, high) for _ in range(count)]

    def axes(self, rank, count, opset):
        """From opset 11 on, they may count from the end."""
        return [
            axis - rank * (opset >= 11 and self.flag()) for axis in self.sample(range(rank), count)
        ]

    def axis(self, rank, opset):
        return self.axes(rank, 1, opset)[0]

    def flag(self):
        return self.randint(0, 1)


CASES = []


def case(ops, *opsets):
    """The function gives a node's inputs and attributes, among which "outputs" is their number."""

    def register(function):
        CASES.extend(
            pytest.param(op, opset, function, id=f"{op}-{opset}")
            for op in ops.split()
            for opset in opsets
        )
        return function

    return register


def with_settings(inputs, attributes, as_inputs, **settings):
    if as_inputs:
        return [*inputs, *map(np.asarray, settings.values())], attributes
    return inputs, attributes | settings


@case("Softmax LogSoftmax Hardmax Flatten", 9, 11, 13)
def _(draw, op, opset):
    return [draw.floats(2, 3, 4)], {"axis": draw.axis(3, opset)} if draw.randint(0, 3) else {}


@case("ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd", 9, 13, 18)
@case("ReduceSum ReduceSumSquare", 11, 13, 18)
def _(draw, op, opset):
    axes = draw.axes(3, draw.randint(1, 3), opset)
    as_inputs = opset >= (13 if op == "ReduceSum" else 18)
    return with_settings([draw.floats(2, 3, 4)], {"keepdims": draw.flag()}, as_inputs, axes=axes)


@case("ArgMax ArgMin", 9, 13)
def _(draw, op, opset):
    last = {"select_last_index": draw.flag()} if opset >= 12 else {}
    x = draw.integers(0, 3, 3, 4, 5).astype("f4")
    return [x], {"axis": draw.axis(3, opset), "keepdims": draw.flag(), **last}


@case("Unsqueeze Squeeze", 9, 11, 13)
def _(draw, op, opset):
    x = draw.floats(1, 1, 1) if op == "Squeeze" else draw.floats(3)
    return with_settings([x], {}, opset >= 13, axes=draw.axes(3, 2, opset))


@case("Split", 9, 11, 13)
def _(draw, op, opset):
    split = draw.ints(1, 3, 3)
    attributes = {"axis": draw.axis(2, opset), "outputs": 3}
    return with_settings(
        [draw.floats(sum(split), sum(split))], attributes, opset >= 13, split=split
    )


@case("Clip", 9, 13)
def _(draw, op, opset):
    low, high = np.sort(draw.floats(2))
    return with_settings([draw.floats(20)], {}, opset >= 11, min=low, max=high)


@case("Slice", 9, 10, 13)
def _(draw, op, opset):
    settings = {
        "starts": draw.ints(-8, 8, 2),
        "ends": draw.ints(-8, 8, 2),
        "axes": draw.axes(3, 2, opset),
    }
    if opset >= 10:
        settings["steps"] = draw.choices([-3, -1, 1, 2], k=2)
    return with_settings([draw.floats(5, 6, 4)], {}, opset >= 10, **settings)


@case("Pad", 9, 11, 19)
def _(draw, op, opset):
    mode = draw.choice(["constant", "edge", "reflect", "wrap"][: 3 + (opset >= 19)])
    settings = {"pads": draw.ints(-1, 2, 4 if opset >= 18 else 6), "value": np.float32(1.5)}
    if opset >= 18:
        settings["axes"] = draw.axes(3, 2, opset)
    return with_settings([draw.floats(5, 6, 5)], {"mode": mode}, opset >= 11, **settings)


@case("TopK", 9, 10, 11)
def _(draw, op, opset):
    attributes = {"axis": draw.axis(2, opset), "outputs": 2}
    attributes |= {"largest": draw.flag()} if opset >= 11 else {}
    k = draw.randint(1, 5)
    x = draw.integers(0, 4, 5, 6).astype("f4")
    return with_settings([x], attributes, opset >= 10, k=[k] if opset >= 10 else k)


@case("Upsample", 7, 9)
@case("Resize", 10)
def _(draw, op, opset):
    scales = [1.0, 1.0, *draw.choices([1.0, 1.5, 2.0, 2.7] + [0.5, 0.6] * (op == "Resize"), k=2)]
    attributes = {"mode": draw.choice(["nearest", "linear"])}
    return with_settings(
        [draw.floats(1, 2, 5, 7)], attributes, opset >= 9, scales=np.float32(scales)
    )


@case("Resize", 11, 13, 18, 19)
def _(draw, op, opset):
    mode = draw.choice(["nearest", "linear", "cubic"])
    ways = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    ways += ["tf_crop_and_resize"] * (mode == "linear") + ["half_pixel_symmetric"] * (opset >= 19)
    ways += ["tf_half_pixel_for_nn"] * (opset == 11 and mode == "nearest")
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": (way := draw.choice(ways)),
        "nearest_mode": draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        "cubic_coeff_a": draw.choice([-0.5, -0.75]),
        "exclude_outside": draw.flag() * (mode == "cubic"),
        "extrapolation_value": 7.0,
    }
    if opset >= 18 and mode != "nearest" and way == "half_pixel":
        attributes["antialias"] = draw.flag()
    roi = np.float32([0, 0, 0.13, -0.21, 1, 1, 0.87, 1.1])
    inputs = [draw.floats(1, 2, 8, 16), roi]
    if draw.flag() or way == "tf_crop_and_resize":
        sizes = [1, 2, *draw.choices([1, 2, 4, 32], k=2)]
        return [*inputs, np.float32([]), np.int64(sizes)], attributes
    return [*inputs, np.float32([1, 1, *draw.choices([0.3, 0.5, 1.7, 2, 3], k=2)])], attributes


def window(draw, dilates):
    rank = draw.randint(1, 3)
    attributes = {"kernel_shape": draw.ints(2, 3, rank), "strides": draw.ints(1, 2, rank)}
    if draw.randint(0, 2):
        attributes["pads"] = draw.ints(0, 1, 2 * rank)
        attributes |= {"dilations": draw.ints(1, 2, rank)} if dilates else {}
    else:
        attributes["auto_pad"] = draw.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])
    return draw.ints(5, 8, rank), attributes


@case("MaxPool", 9, 10, 12, 22)
@case("AveragePool", 9, 10, 19)
@case("LpPool", 9, 18)
def _(draw, op, opset):
    dilates = opset >= {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[op]
    lengths, attributes = window(draw, dilates)
    if opset >= 10 and "pads" in attributes:
        attributes["ceil_mode"] = draw.flag()
    attributes |= {
        "MaxPool": {"outputs": 1 + draw.flag(), "storage_order": draw.flag()},
        "AveragePool": {
            "count_include_pad": draw.flag() * (dilates or not attributes.get("ceil_mode"))
        },
        "LpPool": {"p": draw.randint(1, 3)},
    }[op]
    return [draw.floats(2, 2, *lengths)], attributes


@case("Conv ConvTranspose", 9, 11)
def _(draw, op, opset):
    lengths, attributes = window(draw, dilates=True)
    group = draw.randint(1, 2)
    w = draw.floats(4, 4 // group, *attributes["kernel_shape"])
    if op == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = [draw.randrange(step) for step in attributes["strides"]]
    return [draw.floats(2, 4, *lengths), w, draw.floats(4)], attributes | {"group": group}


@case("Col2Im", 18)
def _(draw, op, opset):
    steps, gaps, pads = draw.ints(1, 3, 2), draw.ints(1, 2, 2), draw.ints(0, 2, 4)
    counts = [(7 + pads[i] + pads[i + 2] - (i + 1) * gaps[i] - 1) // steps[i] + 1 for i in (0, 1)]
    inputs = [draw.floats(2, 12, counts[0] * counts[1]), np.int64([7, 7]), np.int64([2, 3])]
    return inputs, {"strides": steps, "dilations": gaps, "pads": pads}


@case("Gather GatherElements", 11, 13)
def _(draw, op, opset):
    indices = draw.integers(-4, 4, *draw.ints(1, 4, 3), dtype=draw.choice([np.int32, np.int64]))
    return [draw.floats(4, 4, 4), indices], {"axis": draw.axis(3, opset)}


@case("GatherND", 13)
def _(draw, op, opset):
    batch = draw.randint(0, 2)
    indices = draw.integers(-3, 3, *[3] * batch, 5, draw.randint(1, 4 - batch))
    return [draw.floats(3, 3, 3, 3), indices], {"batch_dims": batch}


@case("Scatter", 9)
@case("ScatterElements", 11, 18)
def _(draw, op, opset):
    axis, shape = draw.axis(2, opset), draw.ints(1, 5, 2)
    if opset >= 18:
        attributes = {"axis": axis, "reduction": draw.choice(["add", "mul", "max", "min"])}
        return [draw.floats(5, 5), draw.integers(-2, 2, *shape), draw.floats(*shape)], attributes
    return [draw.floats(5, 5), draw.floats(*shape).argsort(axis), draw.floats(*shape)], {
        "axis": axis
    }


@case("ScatterND", 18)
def _(draw, op, opset):
    depth = draw.randint(1, 3)
    updates = draw.floats(9, *[3] * (3 - depth))
    inputs = [draw.floats(3, 3, 3), draw.integers(-3, 3, 9, depth), updates]
    return inputs, {"reduction": draw.choice(["add", "mul", "max", "min"])}


@case("OneHot", 11)
def _(draw, op, opset):
    inputs = [draw.integers(-6, 6, 3, 4), np.int64([5]), draw.floats(2)]
    return inputs, {"axis": draw.axis(3, opset)}


@case("CumSum", 11)
def _(draw, op, opset):
    inputs = [draw.floats(3, 4, 5), np.int64(draw.axis(3, opset))]
    return inputs, {"exclusive": draw.flag(), "reverse": draw.flag()}


@case("Einsum", 12)
def _(draw, op, opset):
    terms = ["".join(draw.choices("abC", k=draw.randint(1, 3))) for _ in range(draw.randint(1, 3))]
    letters = sorted(set("".join(terms)))
    result = "".join(draw.sample(letters, draw.randint(0, len(letters))))
    inputs = [draw.floats(2, *[2 + "abC".index(letter) for letter in term]) for term in terms]
    return inputs, {"equation": ",".join(f"...{term}" for term in terms) + f"->...{result}"}


@case("GridSample", 16, 20)
def _(draw, op, opset):
    modes = ["nearest", "bilinear", "bicubic"] if opset < 20 else ["nearest", "linear", "cubic"]
    padding = draw.choice(["zeros", "border", "reflection"])
    attributes = {"mode": draw.choice(modes), "padding_mode": padding, "align_corners": draw.flag()}
    return [draw.floats(2, 3, 5, 6), draw.floats(2, 4, 3, 2)], attributes


@case("RoiAlign", 16)
def _(draw, op, opset):
    corners = draw.floats(3, 2) * 3 + 3
    boxes = np.hstack([corners, corners + abs(draw.floats(3, 2)) * 5 + 0.1])
    boxes[0, 2] = boxes[0, 0]  # Detectors pad their lists with boxes that have no area.
    attributes = {
        "coordinate_transformation_mode": draw.choice(["half_pixel", "output_half_pixel"]),
        "sampling_ratio": draw.randint(0, 2),
        "spatial_scale": draw.choice([0.5, 1.0]),
    }
    inputs = [draw.floats(2, 3, 8, 9), boxes, draw.integers(0, 2, 3)]
    return inputs, attributes | {"output_height": 2, "output_width": 3}


@case("STFT", 17)
def _(draw, op, opset):
    signal = draw.floats(2, 40, *[1] * draw.flag())
    return [signal, np.int64(draw.randint(1, 9)), draw.floats(8)], {"onesided": draw.flag()}


@case("RNN GRU LSTM", 9, 14)
def _(draw, op, opset):
    direction = draw.choice(["forward", "reverse", "bidirectional"])
    ways, rows = 1 + (direction == "bidirectional"), 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    weights = [draw.floats(ways, rows, 2), draw.floats(ways, rows, 3), draw.floats(ways, 2 * rows)]
    steps = draw.choice([4, 35])  # The long one is run in chunks.
    weights = [w * (0.3 if steps > 4 else 1) for w in weights]  # Or rounding errors would grow.
    lengths = draw.integers(1, steps + 1, 2, dtype=np.int32) if draw.flag() else None
    inputs = [draw.floats(steps, 2, 2), *weights, lengths, draw.floats(ways, 2, 3)]
    attributes = {"direction": direction, "hidden_size": 3, "outputs": 2}
    attributes |= {"clip": 0.8} if draw.flag() else {}
    if op == "GRU":
        attributes |= {"linear_before_reset": draw.flag(), "activation_alpha": [0.3] * ways}
        attributes |= {"activations": ["Sigmoid", "LeakyRelu"] * ways}
    if op == "LSTM":
        inputs += [draw.floats(ways, 2, 3), draw.floats(ways, 9)]
        attributes |= {"input_forget": draw.flag(), "outputs": 3}
    return inputs, attributes


@case("BatchNormalization", 7, 9, 15)
def _(draw, op, opset):
    shape = (3, 4) if opset == 7 else (3,)
    statistics = [abs(draw.floats(*shape)) for _ in range(4)]
    return [draw.floats(2, 3, 4), *statistics], {"spatial": 0} if opset == 7 else {}


@case("GroupNormalization", 21)
def _(draw, op, opset):
    return [draw.floats(2, 6, 5), draw.floats(6), draw.floats(6)], {
        "num_groups": draw.randint(1, 3)
    }


@case("LRN", 9)
def _(draw, op, opset):
    return [draw.floats(2, 4, 3, 3)], {"size": draw.choice([1, 3, 11]), "alpha": 0.5}


@case("Elu Celu LeakyRelu Selu HardSigmoid ThresholdedRelu", 12)
def _(draw, op, opset):
    return [draw.floats(30) * 3], {"alpha": draw.uniform(0.1, 2)}


@case("QuantizeLinear", 10, 13, 21)
def _(draw, op, opset):
    shape = {10: (), 13: (5,), 21: (3, 3)}[opset]
    zero = draw.integers(0, 100, *shape, dtype=draw.choice([np.int8, np.uint8]))
    inputs = [draw.floats(3, 5), abs(draw.floats(*shape)) / 50, zero]
    return inputs, {"block_size": 2} if opset == 21 else {}


@case("ConvInteger", 10)
def _(draw, op, opset):
    lengths, attributes = window(draw, dilates=True)
    shapes = (1, 3, *lengths), (2, 3, *attributes["kernel_shape"]), (), ()
    return [draw.integers(0, 256, *shape, dtype=np.uint8) for shape in shapes], attributes


@case("Unique", 11)
def _(draw, op, opset):
    axis = {"axis": draw.axis(2, opset)} if draw.flag() else {}
    return [draw.integers(0, 2, 6, 3)], {"sorted": draw.flag(), "outputs": 4, **axis}


def one_node_model(op, opset, inputs, attributes):
    """The first input is the model's, and the others are constants, so the node is in a plan."""
    names = ["" if x is None else f"x{position}" for position, x in enumerate(inputs)]
    outputs = [f"y{position}" for position in range(attributes.pop("outputs", 1))]
    plain = {name: x.tolist() if hasattr(x, "dtype") else x for name, x in attributes.items()}
    dtype = helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, **plain)],
        "test",
        [helper.make_tensor_value_info("x0", dtype, inputs[0].shape)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [
            numpy_helper.from_array(np.asarray(x), n)
            for n, x in zip(names, inputs, strict=True)
            if n
        ][1:],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


@pytest.mark.parametrize(("op", "opset", "make"), CASES)
def test_an_op_gives_onnxruntimes_result(op, opset, make):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    for seed in range(ROUNDS):
        inputs, attributes = make(Draw(f"{op} {opset} {seed}"), op, opset)
        model, feed = one_node_model(op, opset, inputs, attributes), {"x0": inputs[0]}
        wanted = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
        with fr.default_device("custom:npu" if seed % 2 else "cpu"), fr.fallback("allow"):
            results = fr.onnx.backend.run_model(model, feed)
        for actual, expected in zip(results, wanted, strict=True):
            settings = f"{attributes} {[x for x in inputs if x is not None and x.size < 9]}"
            np.testing.assert_allclose(actual, expected, 1e-4, 2e-5, err_msg=settings, strict=True)
