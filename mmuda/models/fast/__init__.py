"""The pieces that `mmuda.models.fast_path` swaps into a built model."""
