"""Run a detector on images, and export it."""
