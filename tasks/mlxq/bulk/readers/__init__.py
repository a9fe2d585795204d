"""One module for each kind of input. source.py chooses among them."""
