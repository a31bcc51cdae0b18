"""The page and the pictures that show what a run did."""
