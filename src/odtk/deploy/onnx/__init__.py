"""Building the ONNX graph that every target runs. `model.assemble` puts its parts together."""
