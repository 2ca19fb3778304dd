"""`python -m tiercel.export` writes DETR, SAM2, SuperPoint and LightGlue as ONNX. It needs the extra `export`."""
