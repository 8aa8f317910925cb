"""What a column holds, whatever file it comes from."""
