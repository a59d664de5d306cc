"""One form for the models of every generation of Keras, with nesting and sharing resolved."""
