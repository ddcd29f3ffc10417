"""The small network that `ferrule run` uses when it is given no model."""

import numpy as np

import ferrule as fr

_SHAPES = {
    "images": (2, 3, 16, 16),
    "down": (8, 3, 3, 3),
    "up": (8, 4, 4, 4),
    "up_bias": (4,),
    "classifier": (4 * 16 * 16, 10),
}

# Each layer's weights are scaled so that its outputs stay near 1, and the softmax is not saturated.
_SCALES = {"images": 1, "down": 0.25, "up": 0.25, "up_bias": 0.5, "classifier": 0.05}


def seeded_arrays(device: fr.Device | str) -> dict[str, fr.Array]:
    random = np.random.default_rng(0)
    return {
        name: fr.asarray(random.normal(0, _SCALES[name], shape), dtype=fr.float32, device=device)
        for name, shape in _SHAPES.items()
    }


def forward(arrays: dict[str, fr.Array]) -> dict[str, fr.Array]:
    x = fr.nn.relu(fr.nn.conv2d(arrays["images"], arrays["down"], stride=2, padding=1))
    x = fr.nn.relu(fr.nn.conv2d_transpose(x, arrays["up"], arrays["up_bias"], stride=2, padding=1))
    return {"probabilities": fr.nn.softmax(fr.reshape(x, (x.shape[0], -1)) @ arrays["classifier"])}
