"""Bytes on disks, in buckets and on servers, and what their errors mean. All of fsspec is here."""
