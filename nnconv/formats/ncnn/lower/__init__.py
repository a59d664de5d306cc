"""From core ops to ncnn's own layers."""
