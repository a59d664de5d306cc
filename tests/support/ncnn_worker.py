"""Runs ncnn models for a parent process, in any Python that has ncnn and NumPy."""

import os
import pickle
import sys

import ncnn
import numpy as np


def succeed(status, step):
    if status != 0:
        raise RuntimeError(f"{step} returned {status}")


def run(param_path, bin_path, feeds, output_names, precision):
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_vulkan_compute = False
    if precision != "default":
        net.opt.use_bf16_storage = precision == "bfloat16"
        net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    succeed(net.load_param(param_path), "load_param")
    succeed(net.load_model(bin_path), "load_model")
    unused_inputs = set(feeds) - set(output_names)  # ncnn lists any blob that no layer reads
    if sorted(set(net.output_names()) - unused_inputs) != sorted(output_names):
        raise RuntimeError(f"the outputs are {net.output_names()}, not {output_names}")
    outputs = []
    with net.create_extractor() as extractor:
        for name, array in feeds.items():
            succeed(extractor.input(name, ncnn.Mat(array).clone()), f"input {name}")
        for name in output_names:
            status, mat = extractor.extract(name)
            succeed(status, f"extract {name}")
            outputs.append(np.array(mat))
    return outputs


def serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever ncnn prints must stay out of the replies
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        try:
            reply = run(*request)
        except Exception as error:
            reply = repr(error)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve()
