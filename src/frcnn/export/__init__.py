"""Writing a model as ONNX or OpenVINO files."""
