"""Handles to rows: what they are and which fields they have, without their values."""

from ._legacy import metadata as _registers_its_class  # noqa: F401
from ._legacy.samples import FieldMeta, SampleMeta
from ._meta.batch import BatchMeta
from ._meta.keys import KVBatchMeta
from ._meta.schema import extract_field_schema

__all__ = ["BatchMeta", "FieldMeta", "KVBatchMeta", "SampleMeta", "extract_field_schema"]
