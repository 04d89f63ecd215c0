#!/usr/bin/env python3
"""Makes samples/waves: a small network trained to tell four kinds of wave apart, and samples to calibrate it."""

from pathlib import Path

import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser

FOLDER = Path(__file__).resolve().parent.parent / "samples" / "waves"
POINTS, HIDDEN, KINDS = 64, 96, 4
GRAPH = f"""<ir_version: 8, opset_import: ["" : 17]>
waves (float[batch,{POINTS}] signal) => (float[batch,{KINDS}] scores) {{
  [hidden] sums = Gemm(signal, w1, b1)
  [rectifier] features = Relu(sums)
  [head] scores = Gemm(features, w2, b2)
}}"""


def draw(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy sine, square and sawtooth waves and pulses, and which each is."""
    phase = (np.arange(POINTS) / POINTS * rng.uniform(1.5, 2.5, (count, 1)) + rng.random((count, 1))) % 1
    shapes = np.stack([np.sin(2 * np.pi * phase), np.sign(phase - 0.5), 2 * phase - 1, 2.0 * (phase < 0.15) - 0.3])
    kinds = rng.integers(KINDS, size=count)
    return (shapes[kinds, np.arange(count)] + rng.normal(0, 0.1, phase.shape)).astype(np.float32), kinds


def train(rng: np.random.Generator) -> dict[str, np.ndarray]:
    w1, b1 = rng.normal(0, POINTS**-0.5, (POINTS, HIDDEN)), np.zeros(HIDDEN)
    w2, b2 = rng.normal(0, HIDDEN**-0.5, (HIDDEN, KINDS)), np.zeros(KINDS)
    for _ in range(3000):
        signals, kinds = draw(rng, 64)
        features = np.maximum(signals @ w1 + b1, 0)
        odds = np.exp(features @ w2 + b2)
        at_scores = 0.2 * (odds / odds.sum(1, keepdims=True) - np.eye(KINDS)[kinds]) / len(kinds)
        at_sums = at_scores @ w2.T * (features > 0)
        w2, b2 = w2 - features.T @ at_scores, b2 - at_scores.sum(0)
        w1, b1 = w1 - signals.T @ at_sums, b1 - at_sums.sum(0)
    return {"w1": w1, "b1": b1, "w2": w2, "b2": b2}


def main() -> None:
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(GRAPH)
    for name, values in train(rng).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    (FOLDER / "calibration").mkdir(parents=True, exist_ok=True)
    onnx.save(model, FOLDER / "model.onnx")
    for index in range(8):
        np.savez(FOLDER / "calibration" / f"{index}.npz", signal=draw(rng, 16)[0])


if __name__ == "__main__":
    main()
