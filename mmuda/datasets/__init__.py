"""Readers, which need no torch, and the mmdet data sets over them."""
