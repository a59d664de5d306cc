"""The passes that tune a model for ncnn's kernels."""
