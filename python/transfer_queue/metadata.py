"""Handles to rows: what they are and which fields they have, without their values."""

from ._batch_meta import BatchMeta
from ._kv_meta import KVBatchMeta
from ._legacy.metadata import FieldMeta, SampleMeta
from ._schema import extract_field_schema

__all__ = ["BatchMeta", "FieldMeta", "KVBatchMeta", "SampleMeta", "extract_field_schema"]
