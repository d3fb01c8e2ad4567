"""Reads and writes a segment's two Parquet files. Importing any module here loads pyarrow."""
