"""`publish`: what a run stores, the gate, drift, the registry and the report."""
