"""Optimizes, quantizes, verifies and runs ONNX models, with the code of the `graphweld` command.

result = graphweld.optimize("model.onnx", "small.onnx", opset=23)
outputs = graphweld.InferenceSession("small.onnx").run(None, {"x": array})
"""

from importlib import import_module

TYPE_CHECKING = False  # As typing's, whose import would slow the command down.

if TYPE_CHECKING:
    from ._errors import Error, Note
    from ._familiar import simplify, slim
    from ._jobs import Result, Verdict, inspect, optimize, verify
    from ._options import __version__
    from ._session import InferenceSession, ModelMetadata, NodeArg

__all__ = [
    "Error",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "Note",
    "Result",
    "Verdict",
    "__version__",
    "inspect",
    "optimize",
    "simplify",
    "slim",
    "verify",
]

if not TYPE_CHECKING:
    # The command imports this package too, and loading NumPy takes longer than most of its jobs.
    _HOMES = {
        "._errors": ("Error", "Note"),
        "._familiar": ("simplify", "slim"),
        "._jobs": ("Result", "Verdict", "inspect", "optimize", "verify"),
        "._options": ("__version__",),
        "._session": ("InferenceSession", "ModelMetadata", "NodeArg"),
    }

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(module, __name__), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
