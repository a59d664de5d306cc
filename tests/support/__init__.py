"""What the tests share: real frameworks to make models in, and real runtimes to run them."""
