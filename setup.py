"""Builds the weight kernels; everything else is declared in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildKernels(build_ext):
    def build_extension(self, extension: Extension) -> None:
        # Many Pythons pass -O2, at which GCC leaves the 8x8 blocks as loops in memory.
        if self.compiler.compiler_type != "msvc":
            extension.extra_compile_args = ["-O3"]
        super().build_extension(extension)

    def run(self) -> None:
        """In a checkout the source folder shadows the installed package, so it needs a copy."""
        super().run()
        self.copy_extensions_to_source()


kernels = Extension(
    "nnconv.tensor._kernels",
    sources=["csrc/kernels.pyx"],
    include_dirs=["csrc"],
    depends=sorted(header.as_posix() for header in Path("csrc").glob("*.h")),
)

setup(ext_modules=cythonize([kernels], build_dir="build"), cmdclass={"build_ext": BuildKernels})
