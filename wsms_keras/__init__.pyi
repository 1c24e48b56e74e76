from . import layers, models, tuning
from .card import Card
from .data import Augmentation, Data, load_data
from .deploy import Export, export_onnx, export_saved_model, export_tflite
from .errors import InputError, JobError
from .evaluation import Evaluation, embed, evaluate, find_wrong_labels, predict, with_known
from .graph.cost import cost_of
from .graph.intake import as_classifier, card_of
from .report import Report, ScaleReport, explain, make_report, scale_report
from .training import RECIPES, Recipe, Result, train
from .transforms import focus, scale_pool, with_classes, with_zooms, wsms
from .tuning import tune
from .zoo import create_model, list_models, load_model, register_model

__all__ = [
    "RECIPES",
    "Augmentation",
    "Card",
    "Data",
    "Evaluation",
    "Export",
    "InputError",
    "JobError",
    "Recipe",
    "Report",
    "Result",
    "ScaleReport",
    "as_classifier",
    "card_of",
    "cost_of",
    "create_model",
    "embed",
    "evaluate",
    "explain",
    "export_onnx",
    "export_saved_model",
    "export_tflite",
    "find_wrong_labels",
    "focus",
    "layers",
    "list_models",
    "load_data",
    "load_model",
    "make_report",
    "models",
    "predict",
    "register_model",
    "scale_pool",
    "scale_report",
    "train",
    "tune",
    "tuning",
    "with_classes",
    "with_known",
    "with_zooms",
    "wsms",
]
