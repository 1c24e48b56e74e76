from .figures import Evaluation
from .known import with_known
from .prediction import Prediction, embed, predict
from .scoring import evaluate
from .suspects import find_wrong_labels

__all__ = [
    "Evaluation",
    "Prediction",
    "embed",
    "evaluate",
    "find_wrong_labels",
    "predict",
    "with_known",
]
