"""The parts of an ONNX export: the graph, its inputs, its trees, and whole models."""
