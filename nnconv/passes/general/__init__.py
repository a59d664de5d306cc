"""The passes that help on every target."""
