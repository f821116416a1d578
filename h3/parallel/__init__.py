"""Several ranks on one job. One GPU is a world of one."""
