"""The parts of an ONNX export: the graph, its inputs, and its trees."""
