"""Results as pages, plots and pictures."""

from wsms_keras.report.explanation import explain
from wsms_keras.report.page import Report, make_report
from wsms_keras.report.scale_report import ScaleReport, scale_report

__all__ = ["Report", "ScaleReport", "explain", "make_report", "scale_report"]
