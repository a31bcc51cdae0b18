"""Find, check and decode image files."""
