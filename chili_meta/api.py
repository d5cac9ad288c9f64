"""The Python interface for enrolling and diagnosing."""

from chili_meta.errors import UserError
from chili_meta.field.assessment import assess
from chili_meta.field.enroll import enroll_model
from chili_meta.field.export import export_onnx
from chili_meta.model.diagnoser import Diagnoser, Diagnosis
from chili_meta.model.model import Model
from chili_meta.model.saved import load_model, save_model

__all__ = [
    "Diagnoser",
    "Diagnosis",
    "Model",
    "UserError",
    "assess",
    "enroll_model",
    "export_onnx",
    "load_model",
    "save_model",
]
