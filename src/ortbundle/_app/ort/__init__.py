"""What runs from the import of ONNX Runtime on."""
