"""All code for older run formats. It runs on reading, and never rewrites a file."""
