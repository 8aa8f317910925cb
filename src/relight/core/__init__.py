"""Jobs, plans and policy: no cluster, no Prefect."""
