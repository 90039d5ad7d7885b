"""Backbones and heads, counting their FLOPs, and exporting them to ONNX."""
