"""From labelled images to training batches: choosing where to look, augmenting, and loading."""
