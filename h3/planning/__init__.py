"""From a request to a Job: its recipe, its sizes, where its weights go and how long it will take. No torch."""
