"""Apple Espresso, the format inside a compiled Core ML model."""
