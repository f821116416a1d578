"""Many clips from one file of jobs. docs/batch.md describes the formats."""
