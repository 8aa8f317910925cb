"""Groups of processes that cannot outlive whoever started them."""
