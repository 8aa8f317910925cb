"""From the evidence of a failure to its cause. It uses no clock and no I/O."""
