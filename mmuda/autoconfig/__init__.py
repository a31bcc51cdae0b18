"""Compose a run's config from the arguments of `mmuda adapt` and from the data."""
