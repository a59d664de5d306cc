"""Between the bytes of Keras files and Keras's own layers. Nothing here knows a core op."""
