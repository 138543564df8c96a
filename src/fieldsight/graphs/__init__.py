"""Reading, measuring and rewriting ONNX graphs. Nothing here needs torch."""
