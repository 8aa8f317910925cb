"""Read or generate data, block by block."""
