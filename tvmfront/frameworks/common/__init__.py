"""What the translations of ONNX's and PyTorch's graphs share."""
