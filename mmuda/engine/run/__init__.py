"""A whole run: its stages in order, and its folder."""
