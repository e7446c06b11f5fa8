"""Finding the samples and labels in directories, tables and array files."""
