"""SavedModel, TFLite and ONNX exports, each run by its real runtime before it is put in place.

The modules that need TensorFlow are imported on use, so that the package loads without it.
"""

from wsms_keras.deploy.onnx_file import export_onnx
from wsms_keras.deploy.saved_model import export_saved_model
from wsms_keras.deploy.tflite import export_tflite
from wsms_keras.deploy.verification import Export

__all__ = ["Export", "export_onnx", "export_saved_model", "export_tflite"]
