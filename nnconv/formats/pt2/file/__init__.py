"""From the archive to a graph of ATen calls, in which nothing changes in place."""
