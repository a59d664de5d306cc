"""The local page that shows and edits a model."""
