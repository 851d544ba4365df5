"""Fundus photographs as pixels: decoding, cropping and quality."""
