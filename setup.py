"""Builds the weight kernels; everything else is declared in pyproject.toml."""

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildAlsoInPlace(build_ext):
    """In a checkout the source folder shadows the installed package, so it needs the kernels."""

    def run(self) -> None:
        super().run()
        self.copy_extensions_to_source()


kernels = Extension(
    "nnconv.tensor._kernels",
    sources=["csrc/kernels.pyx"],
    include_dirs=["csrc"],
    depends=["csrc/simd.h"],
)

setup(ext_modules=cythonize([kernels], build_dir="build"), cmdclass={"build_ext": BuildAlsoInPlace})
