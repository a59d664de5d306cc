"""What each of Espresso's layers means in core ops."""
