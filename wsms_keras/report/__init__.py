"""Results as a page and as plots."""

from wsms_keras.report.scale_report import ScaleReport, scale_report

__all__ = ["ScaleReport", "scale_report"]
