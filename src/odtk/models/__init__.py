"""Networks, their losses and their checkpoints."""
