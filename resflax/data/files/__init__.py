"""Lists, decodes, caches and splits image files."""
