"""The store: a folder or an `s3://` prefix of Parquet files, and the journals that feed it.

A traced process appends spans to its `journal`, which is later sealed into a `segment`: one
Parquet file, with a second one for the full payloads (`tiers`) and a `segment_index`.
`compaction` merges segments, and `retention` prunes them.

Opening a store and writing to a journal must not import pyarrow. So `parquet`, and the modules
that import it, are loaded only inside the functions that need them.
"""

from spangate.store.journal import Journal
from spangate.store.store import Store, StoreTail, is_store

__all__ = ["Journal", "Store", "StoreTail", "is_store"]
