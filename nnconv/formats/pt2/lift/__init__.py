"""From ATen calls to core ops."""
