"""Flax and ONNX writers for a trained model, and the verification of their output."""
