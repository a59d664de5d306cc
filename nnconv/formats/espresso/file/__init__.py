"""Between the bytes of Espresso files and Espresso's own layers. Nothing here knows a core op."""
