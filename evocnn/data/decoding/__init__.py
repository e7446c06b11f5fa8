"""Decoding image and audio files to arrays."""
