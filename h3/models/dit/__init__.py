"""The diffusion transformer: `Dit.prepare` once a job, then `Run.forward` once a step."""
