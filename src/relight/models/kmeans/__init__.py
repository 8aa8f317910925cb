"""KMeans clustering."""
