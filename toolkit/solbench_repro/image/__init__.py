"""Pinned software: recipes, their locks, and the images and folders built from them."""
