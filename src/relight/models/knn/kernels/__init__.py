"""The arithmetic on one block, for CPUs and for GPUs."""
