"""The work of `odtk infer`. Start reading at `run.infer`.

- `settings`: the flags.
- `worklist`: which images to run on, and the ids of the results.
- `shard`: one process's part of the images, through the detector.
- `dali_decoding`: the decoder of `--with-dali`.
- `journal`: results saved as they are found, so that a stopped job can resume.
- `pictures`: the files of `--draw` and `--crops`.
- `outputs`: the result files, and the score at which each starts.
"""
