"""What the supervisor and an attempt's process leave for each other in the attempt's folder."""

ORDER, VALUE, MEMORY = "order", "value", "memory"
