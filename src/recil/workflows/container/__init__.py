"""Starting recil in a container."""
