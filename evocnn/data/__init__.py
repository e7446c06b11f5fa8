"""Reading datasets into arrays, and splitting them."""
