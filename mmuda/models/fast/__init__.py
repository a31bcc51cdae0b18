"""The fast path: layers that `speed_up` swaps into a built model, with the same results."""
