"""Between the bytes of Barracuda files and Barracuda's own layers. Nothing here knows a core op."""
