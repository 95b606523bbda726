"""A folder of traces, one for each process of a job."""
