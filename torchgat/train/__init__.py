"""Training with Lightning: the task, its data, the files of a run and the packaged configs."""
