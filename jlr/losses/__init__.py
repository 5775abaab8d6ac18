"""One row's loss, as a function of its logits."""
