"""Readers and data sets. Only `mmdet_datasets` needs torch."""
