"""Finding samples of one class that are nearly identical or that overlap."""
