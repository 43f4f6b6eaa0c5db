"""Bytes under keys, in a folder, on S3 or on Google Cloud Storage."""
