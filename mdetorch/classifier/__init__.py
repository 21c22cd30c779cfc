"""The clip classifier: several scoring systems, combined by a mixture of experts."""

from mdetorch.classifier.config import ClassifierConfig
from mdetorch.classifier.model import Classifier, Prediction

__all__ = ["Classifier", "ClassifierConfig", "Prediction"]
