"""From labelled images to training batches.

`dataset` and `split` say which images there are. `sampler` plans each sample, with the random choices of `augment`.
`batch` draws the plans from the images in `cache` and applies `mixup`. `loader` or `dali` feeds the training loop.
"""
