"""The forward computation of each layer type, in either memory layout."""
