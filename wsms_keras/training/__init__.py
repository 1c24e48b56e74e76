"""Recipes, resumable runs and distribution."""

from wsms_keras.training.recipes import RECIPES, Recipe
from wsms_keras.training.trainer import Result, train

__all__ = ["RECIPES", "Recipe", "Result", "train"]
