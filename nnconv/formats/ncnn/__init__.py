"""Tencent's ncnn: a .param text file and a .bin of weights."""
