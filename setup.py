"""Builds the weight kernels; everything else is declared in pyproject.toml."""

from Cython.Build import cythonize
from setuptools import Extension, setup

kernels = Extension(
    "nnconv.tensor._kernels",
    sources=["csrc/kernels.pyx"],
    include_dirs=["csrc"],
    depends=["csrc/simd.h"],
)

setup(ext_modules=cythonize([kernels], build_dir="build"))
