import mmuda  # noqa: F401  It must come before mmdet, whose ops it supplies.
