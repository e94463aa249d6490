"""What the pooling functions share: layouts of bags, the native op's rules, and ONNX."""

from ordinal_ext.ops._bags import stored  # noqa: F401  (registers what stored programs call)
