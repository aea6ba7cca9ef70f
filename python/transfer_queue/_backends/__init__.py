"""What lets a storage backend keep the values, while the controller keeps a receipt for each cell."""
