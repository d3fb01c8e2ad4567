"""The store: a folder or an `s3://` prefix of Parquet files, and the journals that feed it."""

from spangate.store.journal import Journal
from spangate.store.store import Store, StoreTail, is_store

__all__ = ["Journal", "Store", "StoreTail", "is_store"]
