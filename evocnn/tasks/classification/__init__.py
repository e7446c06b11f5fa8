"""Classification with one label for each sample."""
