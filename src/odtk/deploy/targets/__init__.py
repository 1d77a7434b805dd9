"""What each target needs around the graph: an engine, a Triton repository, or the files of DeepStream."""
