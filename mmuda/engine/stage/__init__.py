"""One stage: its specification, trainer, loops, optimizers and data streams."""
