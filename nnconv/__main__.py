from nnconv.cli import run

run()
