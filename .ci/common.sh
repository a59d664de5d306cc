# Sourced by each check: it goes on in a copy of the checkout, which is removed at the end.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'wait; rm -rf "$scratch"' EXIT
export UV_SYSTEM_CERTS=1
unset PYTHONDONTWRITEBYTECODE # or each of thousands of processes compiles all that it imports

mkdir "$scratch/nnconv"
tar -C "$checkout" -cf - --exclude={.git,.venv,.work,./build,./dist,'*.so','*.egg-info','.*_cache',__pycache__} . |
    tar -C "$scratch/nnconv" -xf -
cd "$scratch/nnconv"

# compile_kernels COMPILER FLAG...: builds the extension in the copy.
compile_kernels() {
    uv tool run -q cython --module-name nnconv.tensor._kernels csrc/kernels.pyx
    "$@" -shared -fPIC csrc/kernels.c -o nnconv/tensor/_kernels.so
}
