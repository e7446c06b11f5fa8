"""The steps of reading a table whose rows contain the values of its samples."""
