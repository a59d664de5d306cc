"""From ncnn's own layers to core ops."""
