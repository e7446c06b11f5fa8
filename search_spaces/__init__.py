"""The built-in search spaces, installed as `evocnn.search_spaces`."""
