"""The benchmarks behind every published figure. Each module has a `run()` that returns a JSON-ready dict."""
