#!/usr/bin/env python3
"""Writes a Llama-style decoder with a key/value cache and seeded random weights, for timing token generation.

Its dimensions are batch, new, past and total = past + new. To time one token after 255 others:

    scripts/make_decoder.py decoder.onnx
    scripts/compare_runtimes.py decoder.onnx --dim past=255 --dim total=256
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

HEAD_SIZE = 64
POSITIONS = 4096


def rms_norm(out: str, x: str) -> str:
    return f"""
      {out}_square = Pow({x}, two)
      {out}_mean = ReduceMean<axes = [-1]>({out}_square)
      {out}_shifted = Add({out}_mean, epsilon)
      {out}_root = Sqrt({out}_shifted)
      {out}_inverse = Div(one, {out}_root)
      {out}_unit = Mul({x}, {out}_inverse)
      {out} = Mul({out}_scale, {out}_unit)"""


def heads(out: str, x: str) -> str:
    return f"""
      {out}_flat = MatMul({x}, {out}_weights)
      {out}_split = Reshape({out}_flat, split_heads)
      {out} = Transpose<perm = [0, 2, 1, 3]>({out}_split)"""


def rotated(x: str) -> str:
    return f"""
      {x}_low = Slice({x}, zero, half, last)
      {x}_high = Slice({x}, half, whole, last)
      {x}_negated = Neg({x}_high)
      {x}_turned = Concat<axis = -1>({x}_negated, {x}_low)
      {x}_real = Mul({x}, cosines)
      {x}_imaginary = Mul({x}_turned, sines)
      {x}_rotated = Add({x}_real, {x}_imaginary)"""


def cached(name: str, fresh: str) -> str:
    return f"""
      present_{name} = Concat<axis = -2>(past_{name}, {fresh})
      {name}_lone = Unsqueeze(present_{name}, group_axis)
      {name}_grouped = Expand({name}_lone, group_shape)
      {name}_all = Reshape({name}_grouped, all_heads)"""


def layer(n: int) -> str:
    return f"""{rms_norm(f"a{n}", f"x{n}")}{"".join(heads(f"{part}{n}", f"a{n}") for part in "qkv")}
      {rotated(f"q{n}")}{rotated(f"k{n}")}{cached(f"k{n}", f"k{n}_rotated")}{cached(f"v{n}", f"v{n}")}
      transposed{n} = Transpose<perm = [0, 1, 3, 2]>(k{n}_all)
      products{n} = MatMul(q{n}_rotated, transposed{n})
      scaled{n} = Mul(products{n}, scale)
      scores{n} = Add(scaled{n}, mask)
      shares{n} = Softmax<axis = -1>(scores{n})
      attended{n} = MatMul(shares{n}, v{n}_all)
      tokens{n} = Transpose<perm = [0, 2, 1, 3]>(attended{n})
      joined{n} = Reshape(tokens{n}, join_heads)
      mixed{n} = MatMul(joined{n}, o{n}_weights)
      y{n} = Add(x{n}, mixed{n}){rms_norm(f"b{n}", f"y{n}")}
      gate{n} = MatMul(b{n}, gate{n}_weights)
      sigmoid{n} = Sigmoid(gate{n})
      silu{n} = Mul(gate{n}, sigmoid{n})
      up{n} = MatMul(b{n}, up{n}_weights)
      gated{n} = Mul(silu{n}, up{n})
      down{n} = MatMul(gated{n}, down{n}_weights)
      x{n + 1} = Add(y{n}, down{n})"""


def graph_text(layers: int, query_heads: int, key_heads: int, words: int) -> str:
    def caches(prefix: str, length: str) -> str:
        shape = f"float[batch,{key_heads},{length},{HEAD_SIZE}]"
        return ", ".join(f"{shape} {prefix}_{part}{n}" for n in range(layers) for part in "kv")

    return f"""<ir_version: 8, opset_import: ["" : 17]>
    decoder (int64[batch,new] tokens, int64[batch,total] attention_mask, int64[batch,new] positions,
             {caches("past", "past")}) => (float[batch,new,{words}] logits, {caches("present", "total")})
    <float one = {{1}}, float two = {{2}}, float epsilon = {{1e-5}}, float scale = {{{HEAD_SIZE**-0.5}}},
     float seen = {{0}}, float hidden = {{-3.4e38}}, int64 first = {{0}}, int64 step = {{1}},
     int64[1] zero = {{0}}, int64[1] half = {{{HEAD_SIZE // 2}}}, int64[1] whole = {{{HEAD_SIZE}}},
     int64[1] last = {{-1}},
     int64[1] head_axis = {{1}}, int64[1] group_axis = {{2}}, int64[2] mask_axes = {{1, 2}},
     int64[4] split_heads = {{0, 0, -1, {HEAD_SIZE}}}, int64[3] join_heads = {{0, 0, -1}},
     int64[5] group_shape = {{1, 1, {query_heads // key_heads}, 1, 1}},
     int64[4] all_heads = {{0, {query_heads}, -1, {HEAD_SIZE}}}> {{
      x0 = Gather(embeddings, tokens)
      places = Unsqueeze(positions, head_axis)
      cosines = Gather(cosine_table, places)
      sines = Gather(sine_table, places)
      mask_shape = Shape(attention_mask)
      total = Gather(mask_shape, step)
      token_shape = Shape(tokens)
      new = Gather(token_shape, step)
      past = Sub(total, new)
      keys = Range(first, total, step)
      queries = Range(past, total, step)
      query_column = Unsqueeze(queries, last)
      causal = LessOrEqual(keys, query_column)
      flags = Cast<to = 9>(attention_mask)
      real = Unsqueeze(flags, mask_axes)
      visible = And(causal, real)
      mask = Where(visible, seen, hidden){"".join(map(layer, range(layers)))}{rms_norm("final", f"x{layers}")}
      logits = MatMul(final, logit_weights)
    }}"""


def make_decoder(layers: int, query_heads: int, key_heads: int, inner: int, words: int) -> onnx.ModelProto:
    width, key_width = query_heads * HEAD_SIZE, key_heads * HEAD_SIZE
    matrices = {"q": (width, width), "k": (width, key_width), "v": (width, key_width), "o": (width, width)}
    matrices |= {"gate": (width, inner), "up": (width, inner), "down": (inner, width)}
    shapes = {f"{name}{n}_weights": shape for n in range(layers) for name, shape in matrices.items()}
    shapes |= {"embeddings": (words, width), "logit_weights": (width, words)}
    random = np.random.default_rng(0)
    tensors = {name: random.standard_normal(shape, np.float32) * 0.03 for name, shape in shapes.items()}
    for norm in ["final", *(f"{part}{n}" for n in range(layers) for part in "ab")]:
        tensors[f"{norm}_scale"] = 1 + random.standard_normal(width, np.float32) * 0.1
    angles = np.tile(np.outer(np.arange(POSITIONS), 1e4 ** -np.arange(0, 1, 2 / HEAD_SIZE)), 2)
    tensors |= {"cosine_table": np.cos(angles).astype(np.float32), "sine_table": np.sin(angles).astype(np.float32)}
    model = onnx.parser.parse_model(graph_text(layers, query_heads, key_heads, words))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in tensors.items())
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    for name, default in {"layers": 8, "heads": 9, "key-heads": 3, "inner": 1536, "words": 8192}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    if options.key_heads < 1 or options.heads % options.key_heads:
        parser.error("--key-heads must divide --heads")
    onnx.save(
        make_decoder(options.layers, options.heads, options.key_heads, options.inner, options.words), options.output
    )


if __name__ == "__main__":
    main()
