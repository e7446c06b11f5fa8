"""What the paths of a dataset say: its splits, classes, groups and masks."""
