"""What a run leaves behind: its journal, its report, and its logs and states in Prefect."""
