"""Choose the checkpoint to export without target labels, and stop a stage that collapses."""
