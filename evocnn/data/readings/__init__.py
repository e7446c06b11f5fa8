"""Detecting how a dataset of image or audio files defines its labels, splits and groups."""
