"""Readers, a file for each kind of source. Each gives the splits that the source declares."""

from wsms_keras.data.sources.choosing import Source, read_source
from wsms_keras.data.sources.tables import with_columns

__all__ = ["Source", "read_source", "with_columns"]
