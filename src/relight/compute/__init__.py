"""What models share: resident blocks, budgets and helpers for kernels."""
