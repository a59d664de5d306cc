"""Between the bytes of ncnn files and ncnn's own layers. Nothing here knows a core op."""
