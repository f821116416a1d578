"""The models around the DiT, which run once a job: the text encoder and the two VAEs."""
