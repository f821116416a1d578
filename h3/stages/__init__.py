"""The stages of a job, which the pipeline joins: conditioning, the sampling loop and decoding."""
