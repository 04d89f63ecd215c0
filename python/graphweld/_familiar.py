"""onnxsim's `simplify` and onnxslim's `slim`. Most of their keywords become flags of the same names."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._errors import Error, note
from ._files import Feed, FilePath, Model
from ._jobs import optimize

if TYPE_CHECKING:
    from onnx import ModelProto

Shapes = Mapping[str | None, Sequence[int]]

_USE_RULES = "write the rewrite as a rule and pass rules=FILE, or apply it before or after"

# Keywords without a flag: their default, and what any other value gets.
_IDLE_KEYWORDS = {
    "import_custom_schemas": (True, "custom operators are kept without their schemas"),
    "gemm_fusion_backend": ("ort_cpu", "skip=['matmul_add', 'row_gemms'] keeps MatMul and Add apart"),
    "check_gradients": (False, "graphweld is for inference"),
    "gradient_precision": ("fp32", "graphweld is for inference"),
    "check_hazards": (False, "verification reports a NaN or an infinity that a rewrite brings in"),
    "range_opt": (False, "annotations of ranges are not read"),
}
_REFUSED_KEYWORDS = {"custom_rewriter": _USE_RULES, "function_rewrite_rules": _USE_RULES}

_ONNXSIM_FLAGS = {
    "target_opset_version": "opset",
    "extra_optimizers": "enable_optimization",
    "output_path": "output",
}


def _onnxsim_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    options = {}
    for keyword, value in keywords.items():
        if keyword in _IDLE_KEYWORDS:
            default, reason = _IDLE_KEYWORDS[keyword]
            if value != default:
                note(f"{keyword} does nothing here: {reason}")
        elif keyword in _REFUSED_KEYWORDS:
            if value:
                raise Error(f"{keyword} is not taken: {_REFUSED_KEYWORDS[keyword]}")
        elif (keyword, value) not in (("input_fill", "random"), ("certify", False)):
            options[_ONNXSIM_FLAGS.get(keyword, keyword)] = value
    return options


def simplify(
    model: Model,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: Shapes | None = None,
    test_input_shapes: Shapes | None = None,
    skipped_optimizers: Sequence[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Feed | None = None,
    dynamic_input_shape: bool = False,
    custom_lib: str | None = None,
    include_subgraph: bool = False,
    unused_output: Sequence[str] | None = None,
    tensor_size_threshold: str | None = None,
    mutable_initializer: bool = False,
    *,
    initializers_as_constants: bool = True,
    input_shapes: Shapes | None = None,
    **keywords: Any,
) -> tuple["ModelProto", bool]:
    """Stands in for `onnxsim.simplify`: returns the simplified model, and whether it passed its check.

    The result is always verified, and a rewrite that fails is left out. `check_n` decides only about a model that
    cannot be verified: with 0 it passes, as in onnxsim, and otherwise not. Each other keyword of onnxsim works, warns
    that it does nothing here, or raises Error with an alternative. The keywords of `optimize` work too.
    """
    options = {
        "bench": False,
        "freeze_defaults": not mutable_initializer,
        "initializers_as_non_constants": not initializers_as_constants or None,
        "skip_optimization": skipped_optimizers if perform_optimization else True,
        "skip_fuse_bn": skip_fuse_bn,
        "skip_constant_folding": skip_constant_folding,
        "skip_shape_inference": skip_shape_inference or None,
        "overwrite_input_shape": overwrite_input_shapes or input_shapes,
        "test_input_shape": test_input_shapes or input_shapes,
        "input_data": input_data or None,
        "dynamic_input_shape": dynamic_input_shape or None,
        "custom_lib": custom_lib,
        "include_subgraph": include_subgraph or None,
        "unused_output": unused_output,
        "fold_limit": tensor_size_threshold,
    }
    options = {keyword: value for keyword, value in options.items() if value is not None}
    result = optimize(model, **options | _onnxsim_options(keywords))
    return result.model, check_n == 0 or result.report["verification"]["status"] == "passed"


def slim(model: Model, output_model: FilePath | None = None, **keywords: Any) -> "ModelProto | None":
    """Stands in for `onnxslim.slim`: returns the slimmed model, or writes it to `output_model` and returns None.

    The result is always verified. Each keyword of onnxslim works, warns that it does nothing here, or raises Error with
    an alternative. The keywords of `optimize` work too.
    """
    if isinstance(model, list | tuple):
        raise Error("slim takes one model; to compare several, call graphweld.inspect on each")
    keywords.pop("model_check", None)
    if keywords.pop("inspect", False):
        raise Error("inspect is not taken: call graphweld.inspect(model)")
    keywords["size_threshold"] = keywords.get("size_threshold") or None
    if "no_constant_folding" in keywords:
        keywords["skip_constant_folding"] = keywords.pop("no_constant_folding")
    result = optimize(model, output_model or None, **{"bench": False, "freeze_defaults": True} | keywords)
    return None if output_model else result.model
